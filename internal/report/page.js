// Filters the list of images. The page is complete without this script.

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
function element(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof type)) throw new Error(`the page has no #${id}`);
  return found;
}

const query = element("query", HTMLInputElement);
const filters = ["state", "registry", "namespace"].map((id) => element(id, HTMLSelectElement));
const count = element("count", HTMLParagraphElement);
const showAll = element("all", HTMLButtonElement);
const rows = [...document.querySelectorAll("tbody")]
  .flatMap((body) => [...body.rows])
  .map((row) => ({ row, text: `${row.textContent} ${row.dataset.digests}`.toLowerCase() }));
const firstRows = rows.filter(({ row }) => !row.hidden).length;

/** @param {number} most how many of the matching rows to show */
function update(most) {
  const words = query.value.toLowerCase().split(/\s+/).filter(Boolean);
  let matches = 0;
  for (const { row, text } of rows) {
    const match =
      words.every((word) => text.includes(word)) &&
      filters.every(({ id, value }) => !value || row.dataset[id]?.split(" ").includes(value));
    if (match) matches++;
    const hidden = !match || matches > most;
    if (row.hidden !== hidden) row.hidden = hidden;
    const more = hidden ? null : row.querySelector("details");
    if (more) more.open = words.some((word) => more.textContent?.toLowerCase().includes(word));
  }
  /** @type {(n: number) => string} */
  const number = (n) => n.toLocaleString("en");
  const found = `${number(matches)} of ${number(rows.length)} images match.`;
  count.textContent = matches > most ? `${found} The first ${number(most)} are shown.` : found;
  showAll.hidden = matches <= most;
}

for (const control of [query, ...filters]) control.addEventListener("input", () => update(firstRows));
showAll.addEventListener("click", () => update(rows.length));
for (const link of document.querySelectorAll("a")) {
  link.addEventListener("click", () => {
    query.value = "";
    for (const filter of filters) filter.value = filter.id === link.dataset.filter ? (link.dataset.value ?? "") : "";
    update(firstRows);
  });
}
update(firstRows);
