{
  const cells = document.getElementById("cells");
  const readout = document.getElementById("readout");
  const atRest = readout.textContent;

  /** @param {number} cell @returns {string} */
  const nameRanks = (cell) => {
    const first = cell * matrix.RanksPerCell;
    const last = Math.min(first + matrix.RanksPerCell, matrix.Ranks) - 1;
    return first === last ? "rank " + first : "ranks " + first + "-" + last;
  };

  /** @param {number} share how far along a side, from 0 to 1 @returns {number} */
  const cellAt = (share) => Math.max(0, Math.min(Math.floor(share * matrix.Bytes.length), matrix.Bytes.length - 1));

  cells.addEventListener("mousemove", (event) => {
    const frame = cells.getBoundingClientRect();
    const from = cellAt((event.clientY - frame.top) / frame.height);
    const to = cellAt((event.clientX - frame.left) / frame.width);
    readout.textContent = "From " + nameRanks(from) + " to " + nameRanks(to) + ": " + matrix.Bytes[from][to].toLocaleString("en") + " B";
  });
  cells.addEventListener("mouseleave", () => { readout.textContent = atRest; });
}
