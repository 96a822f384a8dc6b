// Light or dark: the system's choice, until the user makes one.

const KEY = "streamcube-theme";
const system = matchMedia("(prefers-color-scheme: dark)");

export const isDark = () =>
  (localStorage.getItem(KEY) ?? (system.matches ? "dark" : "")) === "dark";

/** A colour of the style sheet, in a form that a canvas takes. */
export function colour(name) {
  const probe = document.head;
  probe.style.color = `var(--${name})`;
  return getComputedStyle(probe).color;
}

export function watchTheme(button, onChange) {
  const apply = () => {
    document.documentElement.dataset.theme = isDark() ? "dark" : "light";
    button.textContent = isDark() ? "Light" : "Dark";
    button.setAttribute("aria-label", `Switch to the ${isDark() ? "light" : "dark"} theme`);
  };
  const change = () => {
    apply();
    onChange();
  };
  button.addEventListener("click", () => {
    localStorage.setItem(KEY, isDark() ? "light" : "dark");
    change();
  });
  system.addEventListener("change", change);
  apply();
}
