// The view Text: one text's tokens, their ids, and what each stage puts out.

import { describes, lightsUpWith, walkable } from "./card.js";
import { ask, byId, copies, counted, element, fill, fillAsScrolled, number, refresher, showNotes, state } from "./common.js";
import { composed, showOptions } from "./composer.js";
import { drawRun, isUnknown, runsOf } from "./tokens.js";

const STAGES = {
  "special tokens": "Special tokens are set apart from the text around them.",
  "normalize": "The text is rewritten: its Unicode form, letter case and spaces.",
  "pre-tokenize": "It is cut into words. No token crosses these cuts.",
  "model": "Each word is cut into tokens of the vocabulary.",
  "post-process": "Tokens such as BOS and EOS are added.",
};

const stagesButton = byId("show-stages");
let shownIds = [];

export const refresh = refresher(byId("text"), async () => {
  const model = state.model;
  const answer = await ask("encode", { ...composed(), stages: stagesButton.ariaPressed === "true" });
  shownIds = answer.ids;
  showOptions(answer);
  showNotes(byId("text-notes"), answer.notes);
  showMeasures(answer);
  showTokens(answer, model);
  byId("stages").hidden = !answer.stages;
  fill(byId("stages"), (answer.stages ?? []).map(drawStage));
});

export function start() {
  walkable(byId("flow"));
  walkable(byId("ids"));
  copies(byId("copy-ids"), () => `[${shownIds.join(", ")}]`);
  stagesButton.addEventListener("click", () => {
    stagesButton.ariaPressed = String(stagesButton.ariaPressed !== "true");
    refresh();
  });
}

function showMeasures({ text, ids }) {
  const characters = [...text].length;
  const bytes = new TextEncoder().encode(text).length;
  const each = characters && ids.length ? `, ${(characters / ids.length).toFixed(1)} a token` : "";
  byId("count").textContent = counted(ids.length, "token");
  byId("measures").textContent = `${counted(characters, "character")}${each} · ${counted(bytes, "byte")}`;
}

function showTokens(answer, model) {
  const runs = runsOf(answer);
  const twinsOf = (run) => (run.twins ??= []);
  fillAsScrolled(byId("flow"), runs, (run) => {
    const drawn = drawRun(answer, run, model);
    return run.last > run.first ? lightsUpWith(drawn, twinsOf(run)) : drawn;
  });
  const drawIds = (run) => answer.ids.slice(run.first, run.last).map((id) =>
    lightsUpWith(describes(element("span", run.hue, String(id)), { model, ids: [id] }), twinsOf(run)));
  fillAsScrolled(byId("ids"), runs, drawIds, 120);
  byId("on-dashes").hidden = !runs.some((run) => run.last - run.first > 1);
  byId("on-unknown").hidden = !runs.some((run) => isUnknown(answer, run));
}

function drawStage({ name, count, parts }, index, stages) {
  const earlier = stages[index - 1];
  const isSame = earlier?.count === count && count === parts.length && earlier.parts.every((part, at) => part === parts[at]);
  const output = element("div", "sample", ...parts.map((part) => element("bdi", "token", part)));
  if (count > parts.length) output.append(element("span", "soft", ` and ${number(count - parts.length)} more`));
  return element("li", "",
    element("h3", "", name),
    element("span", "soft", STAGES[name] ?? ""),
    isSame && !parts.some((part) => part.includes("…")) ? element("div", "unchanged soft", "Nothing changes.") : output,
  );
}
