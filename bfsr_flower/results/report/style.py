"""The report's style sheet, for wide and narrow windows and for paper."""

STYLE = """
:root { --ink: #1c2430; --soft: #55606c; --line: #dde3e8; --blue: #1f5f8b; --warn: #a33a0a; }
* { box-sizing: border-box; }
body {
  margin: 0 auto; padding: 1.5rem 1rem 4rem; max-width: 62rem; color: var(--ink); background: #fff;
  font: 15px/1.5 system-ui, sans-serif; overflow-wrap: anywhere;
}
h1 { font-size: 1.65rem; line-height: 1.2; margin: 0 0 .3rem; }
h2 { font-size: 1.2rem; margin: 2.2rem 0 .5rem; padding-top: 1rem; border-top: 1px solid var(--line); }
h3 { font-size: 1rem; margin: 1.2rem 0 .2rem; }
p { margin: .4rem 0; }
a { color: var(--blue); }
nav { display: flex; flex-wrap: wrap; gap: .1rem 1rem; margin-top: 1rem; font-size: .9rem; }
.soft, figcaption, small { color: var(--soft); font-size: .88rem; }
code, pre { font: .88em/1.5 ui-monospace, monospace; white-space: pre-wrap; }
pre { background: #f4f6f8; padding: .7rem; border-radius: 6px; }
#warnings { background: #fff6ed; border-left: 4px solid var(--warn); padding: .6rem 1rem; margin: 1rem 0; }
#warnings h2 { border: 0; margin: 0; padding: 0; font-size: 1rem; color: var(--warn); }
#warnings ul { margin: .2rem 0; padding-left: 1.1rem; }
math { font-family: "Latin Modern Math", "STIX Two Math", "Cambria Math", math, serif; margin: .2em 0; }
.formula { font-size: 1.35rem; padding: 1rem; margin: 1rem 0 .5rem; background: #f1f6fa; border-radius: 8px; }
.formula, .scroll { overflow-x: auto; }
mtext { color: var(--blue); }
ul { padding-left: 1.1rem; }
.intervals span { white-space: nowrap; }
.scroll { /* a shadow at the edge, for as long as more of the table lies beyond it */
  background: linear-gradient(to left, #fff 40%, #fff0) right / 40px 100% no-repeat local,
    linear-gradient(to left, #0003, #0000) right / 12px 100% no-repeat scroll;
}
.tiles { display: flex; flex-wrap: wrap; gap: .6rem 2.5rem; margin: 1rem 0; }
.tiles b { display: block; font-size: 1.35rem; line-height: 1.2; }
.tag {
  font-size: .75rem; font-weight: 600; padding: .05rem .45rem; border-radius: 1rem;
  border: 1px solid; color: var(--blue); white-space: nowrap;
}
.tag.warn, #notes { color: var(--warn); }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: .92rem; margin: .4rem 0; }
th, td { padding: .25rem .6rem; text-align: right; border-bottom: 1px solid var(--line); overflow-wrap: normal; }
td { white-space: nowrap; }
thead th { color: var(--soft); font-size: .82rem; vertical-align: bottom; }
tbody th { font-weight: 400; }
tr > :first-child { padding-left: 0; }
.text { text-align: left; white-space: normal; overflow-wrap: anywhere; min-width: 5.5rem; }
.long { min-width: 15rem; }
tr.strong > * { font-weight: 600; background: #f1f6fa; }
.grid { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(18rem, 100%), 1fr)); gap: 1rem 1.5rem; }
.grid.wide { grid-template-columns: repeat(auto-fill, minmax(min(27rem, 100%), 1fr)); }
figure { margin: 0; min-width: 0; }
figure img { display: block; width: 100%; max-width: 26rem; }
figure h3 { margin-top: .5rem; }
.intervals { width: 100%; table-layout: fixed; font-size: .82rem; }
.intervals th, .intervals td { border: 0; padding: .12rem .2rem; white-space: normal; }
.intervals th { width: 26%; }
.intervals td:last-child { width: 38%; }
.intervals small { font-size: 1em; display: inline-block; }
.intervals svg { display: block; width: 100%; height: 1.3rem; overflow: visible; stroke: var(--blue); fill: var(--blue); }
.intervals line { stroke-width: 2; }
.intervals .zero { stroke: #8a949e; stroke-width: 1; }
.intervals .pooled svg { stroke: var(--ink); fill: var(--ink); }
.intervals .random circle { fill: #fff; }
.settings { columns: 17rem; column-gap: 2rem; font-size: .92rem; }
.settings div { display: flex; justify-content: space-between; gap: 1rem; border-bottom: 1px solid var(--line); break-inside: avoid; }
.settings dt { flex: none; }
.settings dd { margin: 0; }
form { border: 1px solid var(--line); border-radius: 8px; padding: 1rem; }
form .grid { grid-template-columns: repeat(auto-fill, minmax(min(12rem, 100%), 1fr)); gap: .6rem 1rem; align-items: end; }
input, select, button { font: inherit; padding: .3rem .5rem; border: 1px solid #8a949e; border-radius: 4px; background: #fff; color: inherit; }
input, select { display: block; width: 100%; height: 2.2rem; }
button { cursor: pointer; }
#notes { min-height: 1.5em; }
@media (max-width: 34rem) {
  .formula { font-size: 1.05rem; padding: .7rem; }
  th, td { padding: .25rem .35rem; }
}
@media print {
  @page { margin: 16mm; }
  body { font-size: 10pt; padding: 0; max-width: none; }
  html { font-size: 10pt; }
  nav, #calculator { display: none; }
  .formula, .scroll { overflow: visible; background: none; }
  .grid { grid-template-columns: repeat(3, 1fr); }
  .grid.wide { grid-template-columns: repeat(2, 1fr); }
  h2, h3, h2 + p, h3 + p { break-after: avoid; }
  figure, tr, .formula { break-inside: avoid; }
}
"""
