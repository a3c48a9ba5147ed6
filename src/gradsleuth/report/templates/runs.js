const PAGE = 50;
const AXES = ["env", "device", "seed", "mode", "determinism", "threads", "onednn", "tf32"];
const FILTERS = ["scenario", "variant", ...AXES, "outcome", "faults"];
const NUMBERS = ["repeat", "grad_norm", "rel_distance", "ulp_distance", "seconds"];
const COLUMNS = ["scenario", "variant", "outcome", "faults", ...AXES, "extent", "draws", "repeat", "grad_norm", "rel_distance", "ulp_distance", "digest", "seconds"];
const HEADINGS = { extent: "steps", draws: "random numbers", digest: "checksum", grad_norm: "gradient norm", rel_distance: "relative difference", ulp_distance: "ULPs" };
const WORDS = {
  extent: { whole: "all checked", brief: "first few", watched: "later ones", to_the_end: "to the end" },
  draws: { own: "the script's", equal: "same in each mode" },
  outcome: { refused: "stopped by TensorFlow" },
};
const headingOf = (name) => HEADINGS[name] ?? name;
const wordFor = (name, text) => WORDS[name]?.[text] ?? text;

function parseCsv(text) {
  const rows = [[]];
  for (const [, quoted, plain, end] of text.matchAll(/(?:"((?:[^"]|"")*)"|([^,\n]*))(,|\n)/g)) {
    rows.at(-1).push(quoted === undefined ? plain : quoted.replaceAll('""', '"'));
    if (end === "\n") rows.push([]);
  }
  return rows.slice(0, -1);
}

function toCsv(rows) {
  const field = (text) => (/[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text);
  return rows.map((row) => row.map(field).join(",") + "\n").join("");
}

async function loadRuns() {
  const bytes = Uint8Array.from(atob(document.getElementById("data").textContent), (c) => c.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return parseCsv(await new Response(stream).text());
}

function showRuns([header, ...runs]) {
  const at = Object.fromEntries(header.map((name, index) => [name, index]));
  const values = (run, name) => (name === "faults" ? run[at[name]].split(" ") : [run[at[name]]]);
  const distinct = Object.fromEntries(FILTERS.map((name) => [name, [...new Set(runs.flatMap((run) => values(run, name)))]]));
  const [form, table] = ["filters", "table"].map((id) => document.getElementById(id));
  const natural = new Intl.Collator("en", { numeric: true });
  let matching = runs;
  let page = 0;
  let constant = []; // These columns have one value in all matching runs, which is said once above the table.

  function draw() {
    const shown = matching.slice(page * PAGE, (page + 1) * PAGE);
    const cell = (run, name) => {
      const text = run[at[name]];
      const isNumber = NUMBERS.includes(name);
      const short = isNumber && text !== "" && isFinite(text) ? String(Number(Number(text).toPrecision(4))) : text;
      const words = wordFor(name, name === "digest" ? text.slice(0, 6) : short);
      const reason = name === "outcome" && run[at.reason] ? [element("small", {}, run[at.reason])] : [];
      return element("td", { className: isNumber ? "number" : name, hidden: constant.includes(name) }, words, ...reason);
    };
    table.tBodies[0].replaceChildren(...shown.map((run) => element("tr", {}, ...COLUMNS.map((name) => cell(run, name)))));
    headings.forEach((heading, index) => (heading.hidden = constant.includes(COLUMNS[index])));
    const shared = constant.filter((name) => matching[0][at[name]]).map((name) => `${headingOf(name)}: ${wordFor(name, matching[0][at[name]])}`);
    document.getElementById("shared").textContent = shared.length ? `All these runs have ${shared.join("; ")}.` : "";
    const range = shown.length ? `${page * PAGE + 1} to ${page * PAGE + shown.length} of ` : "";
    document.getElementById("count").textContent = `${range}${matching.length} runs`;
    document.getElementById("previous").disabled = page === 0;
    document.getElementById("next").disabled = (page + 1) * PAGE >= matching.length;
  }

  function filter() {
    const words = form.elements.search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const chosen = [...form.querySelectorAll("select")].filter((select) => select.selectedIndex > 0);
    const shown = (run) => `${run[at.scenario]}/${run[at.variant]} ${run[at.reason]} ${COLUMNS.map((name) => wordFor(name, run[at[name]])).join(" ")}`;
    const text = (run) => (run.text ??= shown(run).toLowerCase());
    const fits = (run) => chosen.every((select) => values(run, select.name).includes(select.value));
    const has = (run, word) => {
      const [name, value] = word.split("=");
      const isSetting = value !== undefined && FILTERS.includes(name);
      return isSetting ? values(run, name).some((one) => one.toLowerCase() === value) : text(run).includes(word);
    };
    matching = runs.filter((run) => fits(run) && words.every((word) => has(run, word)));
    const isConstant = (name) => matching.length && matching.every((run) => run[at[name]] === matching[0][at[name]]);
    constant = COLUMNS.filter((name) => !NUMBERS.includes(name) && name !== "outcome" && isConstant(name));
    page = 0;
    draw();
  }

  function sort(name, heading) {
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    const number = (text) => (text === "" ? -1 : isFinite(text) ? Number(text) : Number.MAX_VALUE);
    const order = NUMBERS.includes(name) ? (a, b) => number(a) - number(b) : natural.compare;
    table.querySelectorAll("th").forEach((other) => other.removeAttribute("aria-sort"));
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    runs.sort((a, b) => sign * order(a[at[name]], b[at[name]]));
    filter();
  }

  const linked = new URLSearchParams(location.hash.split("?")[1]);
  for (const name of FILTERS.filter((name) => linked.has(name) || (distinct[name].length > 1 && distinct[name].length <= 1000))) {
    const options = distinct[name].sort(natural.compare).map((value) => element("option", { value }, wordFor(name, value) || "(none)"));
    form.append(element("label", {}, `${name} `, element("select", { name }, element("option", { value: "*" }, "all"), ...options)));
  }
  const headings = COLUMNS.map((name) => {
    const heading = element("th", { scope: "col", className: NUMBERS.includes(name) ? "number" : "" });
    heading.append(element("button", { type: "button", onclick: () => sort(name, heading) }, headingOf(name)));
    return heading;
  });
  table.tHead.append(element("tr", {}, ...headings));
  document.getElementById("previous").onclick = () => (page--, draw());
  document.getElementById("next").onclick = () => (page++, draw());
  document.getElementById("download").onclick = () =>
    save(toCsv([header, ...matching]), matching.length < runs.length ? "runs-filtered.csv" : "runs.csv");
  keepInAddress(form, "runs", filter);
}

loadRuns().then(showRuns);
