// Scores rows with an exported model, as docs/export-format.md says.
//
//   node score.mjs MODEL.json < ROWS.json
//
// prints the prediction and the features of each row.
import { readFileSync } from "node:fs";
import { inflateSync } from "node:zlib";

const f32 = Math.fround;
const limit = (x, most) => Math.min(Math.max(x, -most), most);
const unpack = (text) => Uint8Array.from(inflateSync(Buffer.from(text, "base64"))).buffer;
const floats = (text) => new Float32Array(unpack(text));

// Maps each of the packed indices to its place among them.
function places(text) {
  let index = 0;
  return new Map(Array.from(new Uint32Array(unpack(text)), (gap, at) => [(index += gap), at]));
}

function murmur(text) {
  const bytes = Buffer.from(text, "utf8"), whole = bytes.length & ~3;
  const turn = (x, by) => (x << by) | (x >>> (32 - by));
  const mix = (word) => Math.imul(turn(Math.imul(word, 0xcc9e2d51), 15), 0x1b873593);
  let h = 0;
  for (let at = 0; at < whole; at += 4)
    h = (Math.imul(turn(h ^ mix(bytes.readInt32LE(at)), 13), 5) + 0xe6546b64) | 0;
  if (whole < bytes.length) h ^= mix(bytes.readUIntLE(whole, bytes.length - whole));
  h ^= bytes.length;
  h = Math.imul(h ^ (h >>> 16), 0x85ebca6b);
  h = Math.imul(h ^ (h >>> 13), 0xc2b2ae35);
  return (h ^ (h >>> 16)) >>> 0;
}

function cross(a, b) {
  let h = (Math.imul(a, 0x9e3779b1) + b) >>> 0;
  h = Math.imul(h ^ (h >>> 16), 0x85ebca6b);
  return (h ^ (h >>> 13)) >>> 0;
}

const text = (cell) => (cell === null || Number.isNaN(cell) ? "" : String(cell));
const absent = (cell) => /^(|na|#?n\/a|<na>|nan|nat|null|none|\\n)$/i.test(text(cell));

// Patterns are read for the numeric directives only.
function date(cell, format) {
  const perSecond = { epoch_s: 1, epoch_ms: 1e3, epoch_us: 1e6, epoch_ns: 1e9 }[format];
  if (perSecond) return new Date(Math.floor(Number(cell) / perSecond) * 1000);
  if (format === "iso")
    return new Date(cell.replace(" ", "T") + (/:.*[+-]|Z|^.{10}$/.test(cell) ? "" : "Z"));
  const pattern = format.replace(/%(.)/g, (_, c) => `(?<${c}>\\d{1,${c === "Y" ? 4 : 2}})`);
  const { Y, y, m, d, H = 0 } = text(cell).match(pattern).groups;
  return new Date(Date.UTC(Y ?? Number(y) + (y < 69 ? 2000 : 1900), m - 1, d, H));
}

const lower = (token) => token.replace(/[A-Z]/g, (c) => c.toLowerCase());
const canonical = (token) => token.replace(/^[\0- ]+|[\0- ]+$/g, "")
  .replace(/^(?:-(0)|(-?[0-9]+))\.0+$/, "$1$2");
const URL = /^ *(?:(?:[A-Za-z][A-Za-z0-9+.-]*:)?\/\/)?(?:[^/?#@]*@)?([^/?#:]*)[^/?#]*\/?([^/?#]*)/;

function read(model, row) {
  const categories = [], times = [], urls = [], codes = [], numbers = [], lists = [];
  const spelled = (token) => (model.canonical ? canonical(token) : token);
  const hash = (name, token) => murmur(`${name}=${spelled(token)}`);
  for (const { name, kind, format, separator, zero, missing, coded, whole } of model.columns) {
    const cell = row[name];
    if (kind === "number") {
      const given = absent(cell) ? NaN : Number(cell.replace?.(/\p{Sc}\s*/u, "") ?? cell);
      const x = missing?.includes(given) ? NaN : given;
      numbers.push(x - zero);
      if (coded) codes.push([`${name}.code`, Number.isSafeInteger(x) ? String(x) : ""]);
    }
    if (kind === "category" || whole) categories.push([name, text(cell)]);
    if (kind === "flag") categories.push([name, lower(text(cell))]);
    if (kind === "time") {
      const at = absent(cell) ? null : date(cell, format);
      times.push([`${name}.hour`, text(at && at.getUTCHours())]);
      times.push([`${name}.weekday`, text(at && (at.getUTCDay() + 6) % 7)]);
    }
    if (kind === "url") {
      const [, host, path] = text(cell).match(URL);
      urls.push([`${name}.host`, lower(host)], [`${name}.path`, path]);
    }
    if (kind === "list") {
      const items = Array.isArray(cell) ? cell : separator ? text(cell).split(separator) : [cell];
      lists.push(items.map(text).filter(Boolean).map((token) => hash(name, token)));
    }
  }
  const fields = [...categories, ...times, ...urls, ...codes];
  const hashes = fields.map(([name, token]) => hash(name, token));
  return { hashes, empty: fields.map(([, token]) => spelled(token) === ""), numbers, lists };
}

function features(h, frequent, cells, hidden) {
  const T = cells.hashes.length, N = cells.numbers.length, S = 2 ** h.bits, B = h.buckets;
  const hashes = cells.hashes.map((hash, field) => (hidden.includes(field) ? 0 : hash));
  const logs = cells.numbers.map((x, j) =>
    hidden.includes(T + j) ? NaN : f32(Math.sign(x) * Math.log1p(Math.abs(x))));
  const score = (j, v) => f32(f32(v - h.mean[j]) * h.precision[j]);
  if (h.recipe === "course")
    return [
      ...logs.map((v, j) => [j, score(j, v > 0 ? v : 0)]),
      ...hashes.map((hash, field) =>
        [N + (Math.abs(hash | 0) % S), cells.empty[field] ? 0 : (hash | 0) >= 0 ? 1 : -1]),
    ].filter(([, value]) => value !== 0);

  const buckets = logs.map((v, j) => {
    const place = limit(f32(f32(v - h.origin[j]) * h.density[j]), B / 2 - 1);
    return N + S + B * j + (Number.isNaN(v) ? 0 : Math.floor(place) + B / 2);
  });
  const L = h.lists ?? 0, F = T + N, C = h.crosses.length, shared = N + S + B * N;
  const slots = (codes, place, norm = 1) => codes.map((code) => [
    !frequent || frequent.has(N + (code % S)) ? N + (code % S) : shared + place,
    f32(Math.min(norm / Math.sqrt(codes.length), 1)),
  ]);
  const codes = [...[...hashes, ...buckets].map((code) => [code]), ...cells.lists];
  const crossed = (fields) => fields.map((field) => codes[field])
    .reduce((left, right) => left.flatMap((a) => right.map((b) => cross(a, b))));
  return [
    ...hashes.flatMap((hash, field) => slots([hash], field)),
    ...buckets.map((index) => [index, 1]),
    ...cells.lists.slice(0, L).flatMap((list, m) =>
      [...slots(list, F + C, m === h.one_hot ? 8 : 1), [shared + F + C + 1 + m, list.length ? 0 : 1]]),
    ...h.crosses.flatMap((fields, c) => slots(crossed(fields), F + c)),
    ...slots(cells.lists.slice(L).flat(), F + C),
    ...logs.map((v, j) => [j, Number.isNaN(v) ? 0 : limit(score(j, v), h.clip)]),
  ];
}

function pairwise({ fields: F, lists: L = 0, size, field_aware: aware, indices, values }) {
  const owners = places(indices), table = floats(values), width = aware ? F * size : size;
  return (entries, lists) => {
    const fields = Array.from({ length: F }, (_, f) =>
      Array(f < F - L ? 1 : lists[f - F + L].length + 1).fill(f)).flat();
    const starts = entries.slice(0, fields.length).map(([index], p) =>
      width * (owners.has(index) ? F + owners.get(index) : fields[p]));
    let sum = 0;
    for (let q = 0; q < starts.length; q++)
      for (let p = 0; fields[p] < fields[q]; p++) {
        const a = starts[p] + (aware ? fields[q] * size : 0);
        const b = starts[q] + (aware ? fields[p] * size : 0);
        for (let k = 0; k < size; k++)
          sum += entries[p][1] * entries[q][1] * table[a + k] * table[b + k];
      }
    return sum;
  };
}

function directTerms(direct, { hashes, numbers }) {
  let sum = direct.intercept;
  numbers.forEach((x, j) => (sum += Number.isNaN(x) ? direct.missing[j] : direct.slopes[j] * x));
  for (const item of direct.tokens)
    sum += item.effects[item.hashes.indexOf(hashes[item.field])] ?? item.other;
  return sum;
}

function scorer(model) {
  if (model.format !== "ctr-dask-export" || model.version > 2) throw new Error("unknown format");
  const { hashed, direct, calibration } = model;
  const frequent = hashed?.frequent && places(hashed.frequent);
  const weighted = hashed && places(hashed.weights.indices);
  const weights = hashed && floats(hashed.weights.values);
  const pairs = hashed?.factors && pairwise(hashed.factors);
  return (row) => {
    const cells = read(model, row);
    const entries = hashed ? features(hashed, frequent, cells, direct?.hidden ?? []) : [];
    const z = (hashed?.intercept ?? [0]).map((margin, m, all) => {
      for (const [index, value] of entries)
        if (weighted.has(index)) margin += value * weights[weighted.get(index) * all.length + m];
      margin += (pairs ? pairs(entries, cells.lists) : 0) + (direct ? directTerms(direct, cells) : 0);
      return calibration.slope * margin + calibration.shift;
    });
    const odds = z.map((each) => Math.exp(each - Math.max(...z)));
    const prediction = {
      binary: 1 / (1 + Math.exp(-z[0])),
      multiclass: odds.map((each) => each / odds.reduce((a, b) => a + b)),
      regression: z[0],
    }[model.task];
    return { prediction, indices: entries.map((e) => e[0]), values: entries.map((e) => e[1]) };
  };
}

const score = scorer(JSON.parse(readFileSync(process.argv[2], "utf8")));
console.log(JSON.stringify(JSON.parse(readFileSync(0, "utf8")).map(score)));
