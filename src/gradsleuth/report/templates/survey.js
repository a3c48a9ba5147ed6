const form = document.getElementById("filters");
const rows = [...document.querySelectorAll(".survey tbody > tr")].map((row) => {
  const shown = [row.id, ...[...row.querySelectorAll(".remarks > * > :not(details, .meta)")].map((part) => part.textContent)];
  return { row, text: shown.join(" ").toLowerCase() };
});
keepInAddress(form, "filters", () => {
  const words = form.elements.search.value.toLowerCase().split(/\s+/);
  for (const { row, text } of rows) row.hidden = !words.every((word) => text.includes(word));
  document.getElementById("count").textContent = `${rows.filter(({ row }) => !row.hidden).length} of ${rows.length} ops`;
});
