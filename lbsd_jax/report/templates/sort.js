// Makes each column's heading a button that sorts the table. Without scripts, the page reads as it is.
function key(cell) {
  const text = (cell.querySelector("summary") || cell).textContent.trim();
  return cell.classList.contains("text") ? text : parseFloat(text.replace(/[,<]/g, ""));
}

function sort(heading) {
  const table = heading.closest("table"), column = heading.cellIndex;
  const first = heading.classList.contains("text") ? "ascending" : "descending";
  const other = first === "ascending" ? "descending" : "ascending";
  const order = heading.getAttribute("aria-sort") === first ? other : first;
  for (const cell of heading.parentNode.cells) cell.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", order);
  const rows = [...table.tBodies].sort((one, two) => {
    const a = key(one.rows[0].cells[column]), b = key(two.rows[0].cells[column]);
    if (Number.isNaN(a) || Number.isNaN(b)) return Number.isNaN(a) - Number.isNaN(b);  // Blanks last.
    const rising = typeof a === "string" ? a.localeCompare(b, undefined, {numeric: true}) : a - b;
    return order === "ascending" ? rising : -rising;
  });
  table.append(...rows);
}

for (const heading of document.querySelectorAll("thead th")) {
  if (!heading.textContent) continue;
  const button = document.createElement("button");
  button.append(...heading.childNodes);
  button.addEventListener("click", () => sort(heading));
  heading.append(button);
}

for (const box of document.querySelectorAll(".scroll")) {
  new ResizeObserver(() => {
    const ways = [box.scrollWidth > box.clientWidth + 1 && "sideways", box.scrollHeight > box.clientHeight + 1 && "down"];
    if (ways.some(Boolean)) box.previousElementSibling.dataset.more = ways.filter(Boolean).join(" and ");
    else delete box.previousElementSibling.dataset.more;
  }).observe(box);
  // The browser does not know that the sticky header and names cover what lies under them.
  box.addEventListener("focusin", ({target}) => {
    if (target === box || !target.matches(":focus-visible")) return;
    const cell = target.closest("th"), names = box.querySelector(".name");
    box.style.scrollPaddingTop = cell.closest("thead") ? 0 : `${names.offsetHeight}px`;
    box.style.scrollPaddingLeft = cell.cellIndex > names.cellIndex ? `${names.offsetWidth}px` : 0;
    cell.scrollIntoView({block: "nearest", inline: "nearest"});
  });
}
