const all = (selector) => document.querySelectorAll(selector);

// Each [data-KIND] chooses the [data-KIND-panel] of the same value. Without this script, all panels are shown.
function chooser(kind, state) {
  const choose = (value) => {
    for (const one of all(`[data-${kind}]`)) one.setAttribute(state, one.dataset[kind] === value);
    for (const panel of all(`[data-${kind}-panel]`)) panel.hidden = panel.dataset[`${kind}Panel`] !== value;
  };
  for (const one of all(`[data-${kind}]`)) {
    const pick = () => {
      choose(one.dataset[kind]);
      if (kind === "pick") document.querySelector(".picked:not([hidden]) .flags").scrollIntoView({ block: "nearest" });
    };
    one.addEventListener("click", pick);
    one.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" && event.key !== " ") return;
      event.preventDefault();
      pick();
    });
  }
  choose("0");
}
chooser("pick", "aria-current");
chooser("axis", "aria-pressed");
chooser("format", "aria-pressed");

for (const button of all(".copy button")) {
  button.addEventListener("click", async () => {
    const flags = button.closest(".copy").querySelector("pre");
    getSelection().selectAllChildren(flags);
    // A page served over plain HTTP from another machine has no navigator.clipboard.
    const copied = await navigator.clipboard?.writeText(flags.textContent).then(() => true, () => false);
    button.textContent = copied || document.execCommand("copy") ? "Copied" : "Selected";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
}
