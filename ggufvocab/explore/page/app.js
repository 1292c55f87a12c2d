// Starts the page, and switches between its views. A view is a module with `refresh` and, if it needs one, `start`.

import { hideCard } from "./card.js";
import * as chat from "./chat.js";
import { ask, byId, counted, fill, sentence, state } from "./common.js";
import * as compare from "./compare.js";
import { startComposer } from "./composer.js";
import * as file from "./file.js";
import * as text from "./text.js";
import * as vocabulary from "./vocabulary.js";

const VIEWS = { text, compare, chat, vocabulary, file };
const NAMES = Object.keys(VIEWS);

// The view is named in the address, so that Back and Reload work.
const currentName = () => NAMES.find((name) => location.hash === `#/${name}`) ?? "text";
const refresh = () => VIEWS[currentName()].refresh();

function showView() {
  const current = currentName();
  hideCard();
  document.body.dataset.view = current;
  for (const name of NAMES) {
    byId(name).hidden = name !== current;
    Object.assign(byId(`tab-${name}`), { ariaSelected: String(name === current), tabIndex: name === current ? 0 : -1 });
  }
  byId("composer").hidden = current !== "text" && current !== "compare";
  byId("dialect-label").hidden = current !== "text" && current !== "chat";
  byId("model-label").hidden = current === "compare" || state.models.length < 2;
  return refresh();
}

function openView(name) {
  if (name === currentName()) return;
  history.pushState(null, "", `#/${name}`);
  showView();
}

function startTabs() {
  NAMES.forEach((name, index) => {
    const tab = byId(`tab-${name}`);
    tab.addEventListener("click", () => openView(name));
    tab.addEventListener("keydown", (event) => {
      const next = { ArrowRight: (index + 1) % NAMES.length, ArrowLeft: index - 1, Home: 0, End: -1 }[event.key];
      if (next === undefined || event.altKey || event.metaKey) return;
      event.preventDefault();
      openView(NAMES.at(next));
      byId(`tab-${NAMES.at(next)}`).focus();
    });
  });
  addEventListener("popstate", showView);
}

function startPickers() {
  // Two quants or two releases often have one name, in two folders.
  if (state.models[0].name === state.models[1]?.name) for (const model of state.models) model.name = model.location;
  fill(byId("model"), state.models.map((model) => new Option(model.name)));
  fill(byId("dialect"), state.dialects.map((dialect) => new Option(dialect)));
  byId("model").addEventListener("change", async () => {
    state.model = byId("model").selectedIndex;
    showTitle();
    await refresh();
    file.showFindingCount();
  });
  byId("dialect").addEventListener("change", () => {
    state.dialect = byId("dialect").value;
    refresh();
  });
}

function showTitle() {
  const { name, size } = state.models[state.model];
  document.title = `${name} · ggufvocab`;
  byId("name").textContent = name;
  byId("size").textContent = counted(size, "token");
}

try {
  Object.assign(state, await ask("start"));
  state.dialect = state.dialects[0];
  startPickers();
  startTabs();
  startComposer(refresh);
  for (const view of Object.values(VIEWS)) view.start?.();
  showTitle();
  const drawing = showView();
  byId("input").focus();
  await drawing;
  file.showFindingCount();
} catch (error) {
  fill(byId("start-error"), sentence(error.message)).hidden = false;
}
