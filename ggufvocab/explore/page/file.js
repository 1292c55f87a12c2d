// The view File: the findings of `check` with their repairs, the settings, and every key.

import { ask, byId, copies, element, fill, refresher, sentence, state } from "./common.js";
import { drawToken } from "./tokens.js";

const findings = []; // for each model, the promise of its findings

export const refresh = refresher(byId("file"), async () => {
  const model = state.model;
  fill(byId("findings"), [element("p", "finding soft", "Checking the file…")]);
  showSettings(await ask("settings"), model);
  const found = await findingsOf(model);
  const none = element("p", "finding", element("span", "kind good", "No finding"),
    " Only ", element("code", "", "ggufvocab verify"), " can tell whether the file matches its source.");
  fill(byId("findings"), found.length ? found.map(drawFinding) : [none]);
});

/** Puts the number of errors and warnings on the view's tab, so that nobody has to go looking for them. */
export async function showFindingCount() {
  const model = state.model;
  const badge = byId("finding-count");
  badge.hidden = true;
  const faults = (await findingsOf(model).catch(() => [])).filter((finding) => finding.severity !== "info");
  if (model !== state.model || faults.length === 0) return;
  Object.assign(badge, { hidden: false, className: `kind ${faults[0].severity}`, textContent: faults.length });
}

function findingsOf(model) {
  findings[model] ??= ask("findings", { model }).then((answer) => answer.findings, (error) => {
    delete findings[model];
    throw error;
  });
  return findings[model];
}

function drawFinding({ code, name, severity, cause, advice, command }) {
  const drawn = element("article", "finding",
    element("h3", "", element("span", `kind ${severity}`, severity), `${code} `, element("span", "soft", name)),
    element("p", "", ...sentence(cause)),
    element("p", "soft", ...sentence(advice)),
  );
  if (command) {
    const copy = copies(element("button", "", "Copy"), () => command);
    drawn.append(element("div", "command", element("pre", "", command), copy));
  }
  return drawn;
}

function showSettings({ settings, roles, stops, keys }, model) {
  const row = (label, ...cells) =>
    element("tr", "", element("th", "", label), ...cells.map((cell) => element("td", "", cell)));
  fill(byId("settings"), [["Location", state.models[model].location], ...settings].map((setting) => row(...setting)));
  const stopTokens = fill(element("div"), stops.map((stop) => drawToken(stop.piece, stop.id, model)));
  const stopRow = row("stops at", stops.length ? stopTokens : "no token");
  stopRow.lastChild.colSpan = 2;
  fill(byId("roles"), [
    ...roles.map((role) => row(role.name, drawToken(role.piece, role.id, model), element("span", "soft", role.origin))),
    stopRow,
  ]);
  fill(byId("keys"), keys.map(([key, type, value]) =>
    row(element("code", "", key), element("span", "type soft", type), element("code", "", value))));
}
