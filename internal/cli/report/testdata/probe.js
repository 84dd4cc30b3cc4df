// The test appends this script to a page. It stores what a reader would see in the root element's data-seen attribute.
window.addEventListener("load", () => {
  /** @param {string} selector @returns {Element[]} */
  const all = (selector) => [...document.querySelectorAll(selector)];
  /** @param {Element} element @returns {DOMRect} */
  const frameOf = (element) => element.getBoundingClientRect();

  // The pointer goes to the cell from rank 2 to rank 3.
  const cells = document.getElementById("cells");
  cells.scrollIntoView();
  const cell = frameOf(cells).width / matrix.Ranks;
  const pointer = { clientX: Math.round(frameOf(cells).left + 3.5 * cell), clientY: Math.round(frameOf(cells).top + 2.5 * cell) };
  document.elementFromPoint(pointer.clientX, pointer.clientY).dispatchEvent(new MouseEvent("mousemove", pointer));

  document.documentElement.dataset.seen = encodeURIComponent(JSON.stringify({
    title: document.title,
    heading: document.querySelector("h1").innerText,
    text: document.body.innerText,
    sections: all("section").sort((a, b) => frameOf(a).top - frameOf(b).top).map((section) => section.id),
    boxes: all(".box").sort((a, b) => frameOf(a).left - frameOf(b).left).map((box) => box.querySelector("b").innerText),
    arrows: all(".arrow").filter((arrow) => arrow.getTotalLength() > 0).length,
    lines: all(".line").filter((line) => line.getBBox().width > 400).length,
    shaded: all("#traffic path[class^=shade]").some((shade) => shade.getBBox().width > 0),
    readout: document.getElementById("readout").innerText,
    foreign: all("img, link, iframe, [src], [href]").length + performance.getEntriesByType("resource").length,
    overflows: document.documentElement.scrollWidth > window.innerWidth || all(".box").some((box) => box.scrollHeight > box.offsetHeight),
  }));
});
