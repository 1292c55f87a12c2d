// The text box that the views Text and Compare share, with its samples and its two options.

import { byId, element, fill } from "./common.js";

const SAMPLES = {
  Prose: "Tokenizers don't read as we do: “unbelievably” may be three pieces, and 12,345.67 nine.\n\n"
    + "Point at a token to see its bytes, or type a text of your own.",
  Code: 'def area(radius: float) -> float:\n    """In m²."""\n    if radius <= 0:\n\t\treturn 0.0\n    return 3.14159 * radius**2\n',
  Languages: "Good morning, how are you?\nصباح الخير، كيف حالك؟\nДоброе утро, как дела?\nसुप्रभात, आप कैसे हैं?\n"
    + "早上好，你好吗？\n좋은 아침, 잘 지내요?",
  Emoji: "A family 👨‍👩‍👧‍👦, a scientist 👩🏽‍🔬 and a flag 🇧🇷.\nOne café, and one cafe\u0301 with its accent apart.",
};
const OPTIONS = ["add_special", "parse_special"];

const input = byId("input");
// An option is null, which means the dialect's default, until the user sets it.
const chosen = { add_special: null, parse_special: null };

export function startComposer(onChange) {
  input.value = SAMPLES.Prose;
  input.addEventListener("input", onChange);
  fill(byId("samples"), Object.entries(SAMPLES).map(([name, text]) => {
    const button = element("button", "quiet", name);
    button.addEventListener("click", () => {
      // Unlike setting the value, this leaves the user's own text one Undo away.
      input.focus();
      input.select();
      document.execCommand("insertText", false, text);
    });
    return button;
  }));
  for (const name of OPTIONS) {
    byId(name).addEventListener("change", () => {
      chosen[name] = byId(name).checked;
      onChange();
    });
  }
}

/** The text and the options, as the server takes them. */
export function composed() {
  return { text: input.value.toWellFormed(), ...chosen };
}

/** Shows the options that the answers were made with. Two dialects may have different defaults. */
export function showOptions(...answers) {
  for (const name of OPTIONS) {
    const values = answers.map((answer) => chosen[name] ?? answer.options[name]);
    byId(name).checked = values.every(Boolean);
    byId(name).indeterminate = new Set(values).size > 1;
  }
}
