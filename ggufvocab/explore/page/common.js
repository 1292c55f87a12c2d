// What every view uses: building elements, asking the server, and the choices in the page's header.

/** The models and dialects that the server has, and which of them are chosen. */
export const state = { models: [], dialects: [], related: true, model: 0, dialect: "" };

export const byId = (id) => document.getElementById(id);
export const number = (value) => value.toLocaleString("en");
export const counted = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

/** Makes an element. A child that is a string becomes a text node, so nothing is ever parsed as markup. */
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

/** Replaces an element's children. Unlike spread arguments, the list may be of any length. */
export function fill(parent, children) {
  const fragment = document.createDocumentFragment();
  for (const child of children) fragment.append(child);
  parent.replaceChildren(fragment);
  return parent;
}

const scrolled = new WeakMap();

/**
 * Fills a box that scrolls with what `draw` makes of each item, an element or a list of them. Drawing the thousands of
 * tokens of a long text takes a browser far longer than encoding it takes the server. So only the first `atOnce` items
 * are drawn, and as many again as there are whenever their end comes near.
 */
export function fillAsScrolled(box, items, draw, atOnce = 250) {
  const earlier = scrolled.get(box);
  earlier?.observer.disconnect();
  const end = element("span", "soft", " …");
  const observer = new IntersectionObserver((seen) => seen.at(-1).isIntersecting && drawUpTo(2 * progress.drawn), {
    root: box,
    rootMargin: "25%",
  });
  const progress = { observer, drawn: 0 };

  function drawUpTo(count) {
    observer.unobserve(end);
    const drawn = items.slice(progress.drawn, count).flatMap((item) => draw(item));
    end.before(fill(document.createDocumentFragment(), drawn));
    progress.drawn = count;
    if (count < items.length) observer.observe(end);
    else end.remove();
  }

  // Somebody who has scrolled down keeps their place as they type.
  const first = earlier && box.scrollTop > 0 ? earlier.drawn : atOnce;
  scrolled.set(box, progress);
  box.replaceChildren(end);
  drawUpTo(first);
}

/** A sentence of the server's. Our commands stand between backticks there, and any other backtick is a token's. */
export function sentence(text) {
  return text.split(/`((?:ggufvocab|check|fix|verify|--)[^`]*)`/).map((part, index) => (index % 2 ? element("code", "", part) : part));
}

export function showNotes(parent, notes) {
  fill(parent, notes.map((note) => element("p", "note", ...sentence(note))));
}

/** Asks the server a question about the chosen model. A refusal is thrown, with the server's message. */
export async function ask(question, body = {}) {
  let response;
  try {
    response = await fetch(`api/${question}`, {
      method: "POST",
      headers: { "Content-Type": "application/json" },
      body: JSON.stringify({ model: state.model, dialect: state.dialect, ...body }),
    });
  } catch {
    throw new Error("The server does not answer.\nRun `ggufvocab explore` again, and open the address that it prints.");
  }
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/**
 * Returns a function that redraws a view with `draw`. Calls that come while it is drawing lead to one more drawing, so
 * quick typing queues nothing up. After an error the view shows the message, and hides its outdated answer.
 */
export function refresher(view, draw) {
  const problem = view.querySelector(".problem");
  let isWanted = false;
  return async () => {
    isWanted = true;
    if (view.ariaBusy === "true") return;
    view.ariaBusy = "true";
    while (isWanted) {
      isWanted = false;
      try {
        await draw();
        problem.hidden = true;
      } catch (error) {
        fill(problem, sentence(error.message)).hidden = false;
      }
      view.classList.toggle("failed", !problem.hidden);
    }
    view.ariaBusy = "false";
  };
}

/** Makes a button copy what `textOf` returns. */
export function copies(button, textOf) {
  const label = button.textContent;
  button.addEventListener("click", async () => {
    button.textContent = await navigator.clipboard.writeText(textOf()).then(() => "Copied", () => "Not allowed");
    setTimeout(() => (button.textContent = label), 1200);
  });
  return button;
}
