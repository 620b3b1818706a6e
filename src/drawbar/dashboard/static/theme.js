// The theme follows the system until one is chosen. Not a module, so it runs before the first paint.
{
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");
  const other = () => (root.dataset.theme === "dark" ? "light" : "dark");
  const apply = () => {
    root.dataset.theme = localStorage.getItem("theme") ?? (system.matches ? "dark" : "light");
    const button = document.getElementById("theme");
    if (button) button.textContent = other() === "dark" ? "Dark theme" : "Light theme";
  };
  apply();
  system.addEventListener("change", apply);
  addEventListener("DOMContentLoaded", () => {
    apply();
    document.getElementById("theme").addEventListener("click", () => {
      if ((other() === "dark") === system.matches) localStorage.removeItem("theme");
      else localStorage.setItem("theme", other());
      apply();
    });
  });
}
