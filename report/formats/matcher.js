// What a search finds, in the flamegraph's SVG and in the page alike.
/* exported matcherFor */
"use strict";

/**
 * The text is looked for as it is, whatever its case. It is a regular expression only if no name
 * has it, and if it does not start as "[kernel]" does. With a line's number at its end, it is a
 * place, and finds no name.
 * @param {string} text
 * @param {string[]} names all that there are, with files and modules
 * @returns {{name: (name: string) => boolean, line: (place: string) => boolean}}
 */
function matcherFor(text, names) {
  const wanted = text.trim().toLowerCase();
  const never = () => false;
  /** @param {string} name */
  const contains = (name) => name.toLowerCase().includes(wanted);
  if (wanted === "") return { name: never, line: never };
  if (/[^:]:\d+$/.test(wanted) && !names.some(contains)) {
    return { name: never, line: (place) => `/${place.toLowerCase()}`.endsWith(`/${wanted.replace(/^\//, "")}`) };
  }
  if (wanted.startsWith("[") || names.some(contains)) return { name: contains, line: never };
  try {
    const pattern = new RegExp(text.trim(), "i");
    return { name: (name) => name !== "" && pattern.test(name), line: never };
  } catch (error) {
    return { name: never, line: never };
  }
}
