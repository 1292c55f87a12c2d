// The card that describes the token under the pointer, or the one that the arrow keys have reached.

import { ask, byId, counted, element, fill } from "./common.js";

const MOST_TOKENS = 12;
const MOST_CHARACTERS = 8;
const MARGIN = 8;

const card = byId("card");
const subjects = new WeakMap();
let current = null;

/** Gives an element a card. `subject` has the `model`, the `ids` and, if they are part of one, their `text`. */
export function describes(target, subject) {
  subjects.set(target, subject);
  target.classList.add("described");
  return target;
}

/** Adds `target` to the list `twins`, all of which light up when one is pointed at. */
export function lightsUpWith(target, twins) {
  twins.push(target);
  subjects.get(target).twins = twins;
  return target;
}

/** Lets the arrow keys walk through the tokens inside `container`, which is one stop for the Tab key. */
export function walkable(container) {
  container.tabIndex = 0;
  if (container.tagName === "DIV") container.role = "group";
  container.addEventListener("blur", hideCard);
  container.addEventListener("keydown", (event) => {
    const targets = [...container.querySelectorAll(".described")];
    const at = targets.indexOf(current);
    const steps = { ArrowRight: at + 1, ArrowDown: at + 1, ArrowLeft: at - 1, ArrowUp: at - 1, Home: 0, End: Infinity };
    if (!(event.key in steps) || event.altKey || event.metaKey || targets.length === 0) return;
    event.preventDefault();
    const target = targets[Math.max(0, Math.min(steps[event.key], targets.length - 1))];
    target.scrollIntoView({ block: "nearest" });
    show(target);
  });
}

export function hideCard() {
  light(false);
  current = null;
  card.hidden = true;
}

function light(isLit) {
  if (!current) return;
  for (const target of subjects.get(current).twins ?? [current]) target.classList.toggle("lit", isLit);
}

async function show(target) {
  if (target === current) return;
  light(false);
  current = target;
  light(true);
  const { model, ids, text } = subjects.get(target);
  const details = await ask("details", { model, ids: ids.slice(0, MOST_TOKENS), text }).catch(() => null);
  if (target !== current || !details) return;
  fill(card, [tokenTable(details.tokens), ...leftOut(ids.length - MOST_TOKENS, "token")]);
  card.append(...characterList(details.characters, text));
  card.hidden = false;
  place();
}

function tokenTable(tokens) {
  const hasScores = tokens.some((token) => token.score !== null);
  const headings = ["Token", "Id", "Bytes", "Type", ...(hasScores ? ["Score"] : [])];
  const rows = tokens.map((token) => element("tr", "",
    element("td", "", element("bdi", "token", token.piece)),
    element("td", "id", String(token.id)),
    element("td", "bytes", token.bytes),
    element("td", "", token.type),
    ...(hasScores ? [element("td", "", token.score ?? "")] : []),
  ));
  return element("table", "", element("tr", "", ...headings.map((heading) => element("th", "", heading))), ...rows);
}

function characterList(characters, text) {
  if (text === "") return [element("p", "characters", "The tokenizer adds this. It covers no character of the text.")];
  if (characters.length === 0) return [];
  const rows = characters.slice(0, MOST_CHARACTERS).map(({ code, name }) =>
    element("div", "", element("code", "", code), ` ${name}`));
  return [element("div", "characters", ...rows, ...leftOut(characters.length - MOST_CHARACTERS, "character"))];
}

function leftOut(count, noun) {
  return count > 0 ? [element("div", "soft", `and ${counted(count, `more ${noun}`)}`)] : [];
}

/** Puts the card under its token, or above it where there is no room. */
function place() {
  if (!current || card.hidden) return;
  const box = current.getClientRects()[0];
  if (!box) return hideCard();
  const { clientWidth, clientHeight } = document.documentElement;
  const fitsBelow = box.bottom + card.offsetHeight + 2 * MARGIN < clientHeight;
  const top = fitsBelow ? box.bottom + MARGIN : box.top - card.offsetHeight - MARGIN;
  card.style.top = `${Math.max(MARGIN, top)}px`;
  card.style.left = `${Math.max(MARGIN, Math.min(box.left, clientWidth - card.offsetWidth - MARGIN))}px`;
}

function point(event) {
  const target = event.target.closest(".described");
  if (target) show(target);
  else hideCard();
}

// Not `pointerover`, which also fires when a key scrolls the page under a resting pointer.
document.addEventListener("pointermove", point);
document.addEventListener("click", point);
document.addEventListener("input", hideCard);
document.addEventListener("scroll", place, true);
document.addEventListener("keydown", (event) => event.key === "Escape" && hideCard());
document.documentElement.addEventListener("mouseleave", hideCard);
