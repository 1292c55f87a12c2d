// The view Vocabulary. The server searches, and sends a page of rows at a time.

import { describes, walkable } from "./card.js";
import { ask, byId, counted, element, fill, number, refresher, state } from "./common.js";

const rows = byId("rows");
let type = null;
let filteredModel = null;
let shownSearch = "";
let wantsMore = false;

export const refresh = refresher(byId("vocabulary"), async () => {
  const model = state.model;
  if (filteredModel !== model) showFilters(model);
  const search = { model, query: byId("query").value, type, order: byId("order").value };
  const start = wantsMore && JSON.stringify(search) === shownSearch ? rows.children.length : 0;
  wantsMore = false;
  const answer = await ask("search", { ...search, start });
  shownSearch = JSON.stringify(search);
  if (start === 0) rows.replaceChildren();
  rows.append(...answer.rows.map((token) => drawRow(token, model)));
  byId("matches").textContent = answer.count ? counted(answer.count, "token") : "No token matches";
  byId("more").hidden = rows.children.length >= answer.count;
});

export function start() {
  byId("query").addEventListener("input", refresh);
  byId("order").addEventListener("change", refresh);
  byId("more").addEventListener("click", showMore);
  const nearTheEnd = new IntersectionObserver(([end]) => end.isIntersecting && showMore(), { rootMargin: "400px" });
  nearTheEnd.observe(byId("more"));
  walkable(rows);
}

function showMore() {
  wantsMore = true;
  refresh();
}

function showFilters(model) {
  const { size, types, has_scores: hasScores } = state.models[model];
  filteredModel = model;
  type = null;
  byId("score-heading").hidden = !hasScores;
  const buttons = [{ code: null, name: "all", count: size }, ...types].map(({ code, name, count }) => {
    const button = element("button", "", `${name} `, element("span", "soft", number(count)));
    button.ariaPressed = String(code === type);
    button.addEventListener("click", () => {
      type = code;
      for (const other of buttons) other.ariaPressed = String(other === button);
      refresh();
    });
    return button;
  });
  fill(byId("types"), buttons);
}

function drawRow(token, model) {
  return element("tr", "",
    element("td", "figure id", String(token.id)),
    element("td", "", describes(element("bdi", "token", token.piece), { model, ids: [token.id] })),
    element("td", "wide soft", element("code", "", token.stored)),
    element("td", "wide bytes", token.bytes),
    element("td", `type ${token.type === "normal" ? "soft" : ""}`, token.type),
    ...(state.models[model].has_scores ? [element("td", "figure", token.score ?? "")] : []),
  );
}
