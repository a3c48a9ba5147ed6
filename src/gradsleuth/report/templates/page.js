"use strict";

// Links lead to findings inside closed notes too.
function reveal() {
  const target = document.getElementById(location.hash.slice(1).split("?")[0]);
  for (let closed; (closed = target?.closest("details:not([open])")); ) closed.open = true;
  target?.scrollIntoView();
}
addEventListener("hashchange", reveal);
reveal();

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function save(text, name) {
  element("a", { href: URL.createObjectURL(new Blob([text])), download: name }).click();
}

// A form's values stand in the address, so that a link keeps them.
function keepInAddress(form, anchor, apply) {
  function fromAddress() {
    if (location.hash.split("?")[0] !== `#${anchor}`) return;
    const given = new URLSearchParams(location.hash.slice(anchor.length + 2));
    for (const field of form.elements) {
      const value = given.get(field.name) ?? (field.options ? "*" : "");
      const isKnown = !field.options || [...field.options].some((option) => option.value === value);
      if (!isKnown) field.append(element("option", { value }, `${value} (no such run)`));
      field.value = value;
    }
  }
  form.onsubmit = (event) => event.preventDefault();
  form.oninput = () => {
    const chosen = [...form.elements].filter((field) => (field.options ? field.selectedIndex > 0 : field.value));
    history.replaceState(null, "", `#${anchor}?${new URLSearchParams(chosen.map((field) => [field.name, field.value]))}`);
    apply();
  };
  addEventListener("hashchange", () => (fromAddress(), apply()));
  fromAddress();
  apply();
  reveal(); // The rows have made the page long enough to scroll there.
}

for (const button of document.querySelectorAll(".take-away button")) {
  const box = button.closest(".take-away");
  const [text, status] = [box.querySelector("pre"), box.querySelector("[role=status]")];
  button.onclick = async () => {
    if (button.dataset.does === "save") return save(text.textContent, box.dataset.name);
    try {
      await navigator.clipboard.writeText(text.textContent);
      status.textContent = "Copied.";
    } catch {
      getSelection().selectAllChildren(text);
      status.textContent = "The browser did not allow that. The text is selected: press Ctrl-C.";
    }
  };
}
