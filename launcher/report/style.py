"""The page's style sheet. The phases' colours differ in lightness too, for readers who see few colours."""

STYLE = """
:root {
  color-scheme: light dark;
  --page: #fff; --panel: #f4f5f7; --line: #d9dde3; --text: #1b2028; --faint: #5b6472;
  --queued: #d3d8df; --staging: #8fd0c3; --waiting: #e6cf6e; --running: #2f6fc4; --stopping: #7b8492;
  --uploading: #b48ad9; --starved: #e0762a; --good: #19753c; --bad: #c22b2b;
  --line0: #2f6fc4; --line1: #e0762a; --line2: #14957a; --line3: #c22b5e; --line4: #8757c9; --line5: #a38a00;
  --line6: #36a9dc; --line7: #5b6472;
}
@media (prefers-color-scheme: dark) {
  :root {
    --page: #14171c; --panel: #1e232b; --line: #343b46; --text: #e5e8ed; --faint: #9aa4b2;
    --queued: #3d4552; --staging: #6fc2b1; --waiting: #d6bf5f; --running: #3f7fd6; --stopping: #8f98a6;
    --uploading: #bd97e0; --starved: #ee8b45; --good: #5cc882; --bad: #ff7b7b;
    --line0: #5b9bf0; --line1: #ee8b45; --line2: #3cc4a5; --line3: #f26d9a; --line4: #b48ff0; --line5: #d6bf5f;
    --line6: #8fd8f7; --line7: #9aa4b2;
  }
}
* { box-sizing: border-box; print-color-adjust: exact; }
body { margin: 0; background: var(--page); color: var(--text); font: 15px/1.5 system-ui, sans-serif; }
main { max-width: 1040px; margin: 0 auto; padding: 28px 20px 48px; overflow-wrap: anywhere; }
h1 { font-size: 26px; margin: 0; }
h2 { font-size: 18px; margin: 36px 0 8px; }
h3, summary { font-size: 15px; font-weight: 600; margin: 18px 0 2px; }
summary { cursor: pointer; }
p { margin: 6px 0; }
a { color: inherit; }
code, pre { font: 13px/1.5 ui-monospace, Menlo, Consolas, monospace; }
code { font-size: .9em; }
pre { margin: 0; padding: 12px; border-radius: 6px; background: var(--panel); white-space: pre-wrap; }
.log { display: flex; flex-direction: column-reverse; max-height: 420px; overflow: auto; }
.faint, th, .label, .axis, .heads, .title, .legend, dt { color: var(--faint); font-weight: 400; }
.state { margin-left: 10px; padding: 1px 10px; border: 1px solid; border-radius: 12px; font-size: 14px;
  vertical-align: middle; white-space: nowrap; }
.succeeded { color: var(--good); }
.failed { color: var(--bad); }
.lead { font-size: 17px; margin-top: 14px; }
dl { display: grid; grid-template-columns: repeat(auto-fit, minmax(150px, 1fr)); gap: 10px; margin: 16px 0; }
dl div { padding: 10px 14px; border-radius: 6px; background: var(--panel); }
dt { font-size: 13px; }
dd { margin: 0; font-size: 22px; font-weight: 600; }
.scrolls { overflow-x: auto; }
table { width: 100%; border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; }
th, td { padding: 5px 16px 5px 0; border-bottom: 1px solid var(--line); text-align: left; }
th, .number { white-space: nowrap; }
td:not(.number) { min-width: 7em; }
.number { text-align: right; }
i.queued { background: var(--queued); }
i.staging { background: var(--staging); }
i.waiting { background: var(--waiting); }
i.running { background: var(--running); }
i.stopping { background: var(--stopping); }
i.uploading { background: var(--uploading); }
i.starved { background: var(--starved); }
.legend { display: flex; flex-wrap: wrap; gap: 2px 18px; font-size: 13px; }
.legend i { display: inline-block; width: 11px; height: 11px; margin-right: 6px; border-radius: 2px; }
.meter { display: inline-block; width: 90px; height: 9px; margin-right: 8px; background: var(--panel); }
.meter i { display: block; height: 100%; }
.chart { margin: 8px 0 0; font-size: 12px; --side: 12px; }
.chart.measured { --side: 116px; }
.row { display: grid; grid-template-columns: 58px 1fr var(--side); column-gap: 8px; white-space: nowrap; }
.label { text-align: right; line-height: 12px; }
.track { position: relative; }
.track > * { position: absolute; }
.rank { height: var(--rank); grid-template-rows: 100%; }
.thin .rank:has(.label:not(:empty)) .track::after { content: ""; position: absolute; inset: 0 0 auto;
  border-top: 1px solid var(--page); opacity: .45; }
.rank:hover { filter: brightness(1.2); }
.rank .track i { top: 0; bottom: 0; min-width: 1px; }
.ranks:not(.thin) .rank { padding-bottom: calc(var(--rank) / 7); align-items: center; }
.rank .track, .rank .side { height: 100%; }
.rank .side { display: flex; align-items: center; }
.rank .meter { flex: 1; height: 100%; margin: 0; }
.figure { display: inline-block; width: 36px; text-align: right; }
.failure { z-index: 1; top: 50%; width: 18px; margin: -9px; border-radius: 9px; background: var(--bad);
  color: var(--page); font-size: 11px; line-height: 18px; text-align: center; }
.columns { height: 84px; margin-top: 30px; }
.columns.low { height: 44px; }
.columns .track { border-top: 1px dashed var(--line); border-bottom: 1px solid var(--line); }
.columns i { bottom: 0; border-right: 1px solid var(--page); }
.columns .label { margin-top: -6px; }
.title { bottom: 100%; }
.axis { height: 24px; }
.axis .track span { top: 5px; transform: translateX(-50%); }
.axis .track span::before { content: ""; position: absolute; left: 50%; top: -5px; height: 5px;
  border-left: 1px solid var(--faint); }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(100%, 400px), 1fr)); gap: 12px 24px; }
.plot { margin: 8px 0 0; }
.area { position: relative; height: 190px; margin: 22px 22px 22px 58px; border-bottom: 1px solid var(--faint);
  font-size: 12px; color: var(--faint); white-space: nowrap; }
.area > * { position: absolute; }
.area svg { width: 100%; height: 100%; overflow: visible; }
svg path { fill: none; stroke-width: 1.75; stroke-linejoin: round; vector-effect: non-scaling-stroke; }
svg g:hover .curve { stroke-width: 3.5; }
svg .grid { stroke: var(--line); stroke-width: 1; }
svg .dots { stroke-width: 5; stroke-linecap: round; stroke-dasharray: none; }
svg .starts { stroke-width: 10; }
.up { right: 100%; margin-right: 8px; transform: translateY(50%); }
.across { top: 100%; margin-top: 3px; transform: translateX(-50%); }
.broken { bottom: 100%; transform: translateX(-50%); }
.unit { margin: 0 0 0 36px; font-size: 12px; text-align: center; }
td .key { white-space: nowrap; }
.key svg { width: 22px; height: 10px; margin-right: 6px; }
.key path { stroke-width: 3; }
.verdict { padding: 12px 18px; border-left: 4px solid var(--starved); background: var(--panel); }
.verdict strong { font-size: 18px; }
.verdict.fine { border-color: var(--good); }
.verdict.unmeasured, .verdict.pending, .verdict.cancelled { border-color: var(--stopping); }
.verdict.failed { border-color: var(--bad); color: inherit; }
@media (max-width: 600px) {
  .chart.measured { --side: 64px; }
  .heads .side { direction: rtl; }
  .axis .track span:nth-child(even) { display: none; }
}
"""
