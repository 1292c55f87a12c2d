// The view Compare: one text under two dialects or two models, with the places where they part.

import { walkable } from "./card.js";
import { ask, byId, counted, element, fill, fillAsScrolled, number, refresher, state } from "./common.js";
import { composed, showOptions } from "./composer.js";
import { drawRun, drawToken, runsOf } from "./tokens.js";

const SIDES = ["left", "right"];
const MOST_PARTINGS = 100;
const MOST_TOKENS = 60; // of one side of a parting

// Every pair of a model and a dialect, in the order of the two lists' options.
let choices = [];

export const refresh = refresher(byId("compare"), async () => {
  const [left, right] = SIDES.map((side) => choices[byId(side).selectedIndex]);
  const byIds = byId("compare-by").value === "ids";
  const { sides, partings } = await ask("compare", { ...composed(), left, right, by_ids: byIds });
  // Each side gets its own part of each parting, as the indexes of its first token and of the one after its last.
  Object.assign(sides[0], { model: left.model, partings: partings.map((parting) => parting.slice(0, 2)) });
  Object.assign(sides[1], { model: right.model, partings: partings.map((parting) => parting.slice(2)) });
  showOptions(...sides);
  SIDES.forEach((side, index) => (byId(`${side}-count`).textContent = counted(sides[index].ids.length, "token")));
  showVerdict(sides, partings.length);
  showPanes(sides);
  showPartings(sides, partings.length);
});

export function start() {
  const hasTwo = state.models.length > 1;
  choices = state.models.flatMap((_, model) => state.dialects.map((dialect) => ({ model, dialect })));
  const label = ({ model, dialect }) => (hasTwo ? `${state.models[model].name} · ${dialect}` : dialect);
  for (const side of SIDES) fill(byId(side), choices.map((choice) => new Option(label(choice))));
  const startsWith = hasTwo ? state.models.map(({ dialect }) => dialect) : [state.dialects[0], "hf"];
  byId("left").selectedIndex = state.dialects.indexOf(startsWith[0]);
  byId("right").selectedIndex = state.dialects.indexOf(startsWith[1]) + (hasTwo ? state.dialects.length : 0);
  // The ids of two unrelated vocabularies would differ everywhere.
  byId("compare-by").value = state.related ? "ids" : "cuts";
  for (const id of [...SIDES, "compare-by"]) byId(id).addEventListener("change", refresh);
  walkable(byId("panes"));
  walkable(byId("partings"));
}

function showVerdict([left, right], count) {
  const hasSameIds = left.ids.join() === right.ids.join();
  let verdict = ["warning", `They part in ${counted(count, "place")}`];
  if (hasSameIds) verdict = ["good", "Both give the same ids for this text"];
  else if (count === 0) verdict = ["warning", "They cut this text alike, but their ids differ"];
  fill(byId("verdict"), [element("span", `kind ${verdict[0]}`, verdict[1])]);
}

/** The two panes are lined up in rows. A row ends at each line end where both sides have a cut. */
function showPanes(sides) {
  const runs = sides.map(runsOf);
  const [leftEnds, rightEnds] = runs.map((list) => new Set(list.map((run) => run.end)));
  const { text } = sides[0];
  const rowEnds = [...leftEnds].filter((end) => rightEnds.has(end) && text[end - 1] === "\n" && end < text.length);
  const rows = [...rowEnds, text.length].map(() => [[], []]);
  sides.forEach((side, column) => {
    markRuns(side, runs[column]);
    let row = 0;
    for (const run of runs[column]) {
      if (run.start >= rowEnds[row]) row += 1;
      rows[row][column].push(run);
    }
  });
  const drawPane = (side, itsRuns) => fill(element("div", "flow"), itsRuns.map((run) => drawRun(side, run, side.model)));
  const drawRow = (row) => element("div", "pair", ...sides.map((side, column) => drawPane(side, row[column])));
  fillAsScrolled(byId("panes"), rows, drawRow, 20);
}

/** Gives each run one of two loud hues if the sides differ there, and else one of two quiet ones. */
function markRuns(side, runs) {
  const differs = new Uint8Array(side.ids.length);
  for (const [first, last] of side.partings) differs.fill(1, first, last);
  const seen = { differs: 0, agrees: 0 };
  for (const run of runs.filter(({ first, last }) => last > first)) {
    const kind = differs.subarray(run.first, run.last).includes(1) ? "differs" : "agrees";
    seen[kind] += 1;
    run.hue = seen[kind] % 2 ? kind : `${kind} alternate`;
  }
}

function showPartings(sides, count) {
  byId("partings-panel").hidden = count === 0;
  byId("partings-left-out").textContent = count > MOST_PARTINGS ? `the first ${MOST_PARTINGS} of ${number(count)}` : "";
  const rows = Array.from({ length: Math.min(count, MOST_PARTINGS) }, (_, index) =>
    element("div", "pair", ...sides.map((side) => drawParting(side, ...side.partings[index]))));
  fill(byId("partings"), rows);
}

function drawParting(side, first, last) {
  const ids = side.ids.slice(first, last);
  const tokens = ids.slice(0, MOST_TOKENS).map((id) => drawToken(side.pieces[id], id, side.model));
  if (ids.length === 0) tokens.push(element("span", "soft", "no token"));
  if (ids.length > MOST_TOKENS) tokens.push(element("span", "soft", ` and ${number(ids.length - MOST_TOKENS)} more`));
  return element("div", "", ...tokens);
}
