"""The style sheet of the page."""

STYLE = """
:root { --gain: #17794b; --loss: #b9402e; --total: #3b6ea5; --muted: #5b6470; --rule: #dde1e6; }
* { box-sizing: border-box; print-color-adjust: exact; }
body { max-width: 58rem; margin: 0 auto; padding: 1.5rem 1rem 3rem; color: #1c2127; background: #fff;
  font: 15px/1.45 system-ui, sans-serif; overflow-wrap: anywhere; }
h1 { margin: 0; font-size: 1.6rem; }
h2 { margin: 2.2rem 0 .3rem; font-size: 1.15rem; break-after: avoid; }
h3 { margin: 1.2rem 0 .3rem; font-size: 1rem; break-after: avoid; }
p { margin: .3rem 0 .7rem; }
h2 + p { break-after: avoid; }
ul { margin: .3rem 0; padding-left: 1.2rem; }
li { margin: .3rem 0; }
small, .muted, thead th, figcaption { color: var(--muted); font-size: .87rem; font-weight: normal; }
small { display: block; }
.verdict { margin: 1.2rem 0; padding: .9rem 1.1rem .4rem; background: #f3f6f9; border-left: 4px solid var(--total); }
.verdict.gain { border-color: var(--gain); }
.verdict.loss { border-color: var(--loss); }
.verdict strong { display: block; font-size: 1.35rem; line-height: 1.25; }
table { width: 100%; border-collapse: collapse; }
th, td { padding: .45rem .5rem; border-bottom: 1px solid var(--rule); text-align: left; vertical-align: top; }
th:first-child { padding-left: 0; }
tr > :last-child { padding-right: 0; }
tbody th { font-weight: 600; }
tr, figure, .verdict, .bars { break-inside: avoid; }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
#changes th:first-child { width: 21%; }
#changes tr > :last-child { width: 50%; padding-left: 1.2rem; font-size: .87rem; }
.bars th, .bars td { padding-block: .1rem; border: 0; vertical-align: middle; }
.bars th { width: 27%; font-size: .87rem; font-weight: normal; line-height: 1.2; }
.bars .number { width: 1%; }
.bars svg { display: block; width: 100%; height: 1.5rem; }
.bars line { stroke: #1c2127; stroke-width: 1.3; }
.bars .axis { stroke: #aab1ba; stroke-width: 1; }
rect { fill: #aab1ba; }
.gain rect { fill: #58b184; }
.loss rect { fill: #e08573; }
.total rect { fill: #7ba5d3; }
.total th, .total td { font-weight: 700; }
.lines { margin: 1.2rem 0 0; padding-bottom: 1.5rem; }
.lines svg { display: block; width: calc(100% - 4.5rem); height: 11rem; margin: .9rem 0 0 4.5rem; overflow: visible; }
.lines text { fill: var(--muted); font-size: .75rem; }
.lines .grid { stroke: var(--rule); }
.lines g { fill: currentColor; stroke: currentColor; stroke-width: 1.6; }
.lines span { white-space: nowrap; }
.actual { color: #1c2127; }
.predicted { color: #2b7bd1; }
@media screen and (max-width: 40rem) {
  body { font-size: 14px; }
  th, td { padding-inline: .3rem; }
  #totals tr { display: grid; grid-template-columns: 1fr 1fr 1fr; border-bottom: 1px solid var(--rule); }
  #totals tr > * { border: 0; }
  #totals tr > :first-child { grid-column: 1 / -1; padding-bottom: 0; }
  #totals td { padding: 0 0 .45rem .3rem; font-size: min(.87rem, 3.3vw); }
  #totals thead th { padding-right: 0; }
  #totals thead th:first-child { display: none; }
  .bars tr { display: grid; grid-template-columns: 1fr auto; grid-auto-flow: dense;
    padding-bottom: .15rem; border-bottom: 1px solid var(--rule); }
  .bars th, .bars .number { width: auto; padding-block: .2rem 0; }
  .bars td:has(svg) { grid-column: 1 / -1; padding: 0; }
  .bars svg { height: .9rem; }
  #changes tr { display: grid; grid-template-columns: 1fr auto minmax(5.2rem, auto);
    border-bottom: 1px solid var(--rule); }
  #changes tr > :nth-child(n) { width: auto; border: 0; }
  #changes td:nth-child(2) { max-width: 9rem; white-space: normal; }
  #changes tr > td:last-child { grid-column: 1 / -1; padding: 0 0 .6rem; }
  #changes thead th:last-child { display: none; }
}
@page { margin: 16mm; }
@media print { html { font-size: 13px; } body { max-width: none; padding: 0; font-size: 1rem; } }
"""
