// Loads the WebAssembly module of the same name, built by Forgeline, in a browser, a worker or Node.js.
//
//     import load from "./filters.mjs";
//     const filters = await load();
//     filters.blur({ data: pixels, shape: [height, width] }, { data: result, shape: [height, width] });
//
// A buffer is a typed array, or { data, shape } whose last axis is dimension 0. It is copied into the module's memory,
// and back if it is written. A 64-bit integer may be a BigInt; float16 and bfloat16 travel as their bits in uint16.
// A function returns its result, with a tuple as an array. A stream returns a generator.

// Layouts of forgeline_runtime.h with 32-bit pointers.
const METADATA = { count: 4, arguments: 8, name: 12, results: 20 };
const RESULTS = { count: 0, isTuple: 4, stateBytes: 8, types: 16 };
const ARGUMENT = { role: 32, type: 36, dimensions: 40, name: 48, size: 64 };
const BUFFER = { host: 12, type: 24, dimensions: 28, dim: 32, size: 40 };
const DIMENSION = { extent: 4, stride: 8, size: 16 };
const ROLE = { scalar: 0, input: 1 };
const ALIGNMENT = 64;
const SCALAR_BYTES = 8;

// The array that holds each fl_type_t, by code and then by bits.
const ARRAYS = [
  { 8: Int8Array, 16: Int16Array, 32: Int32Array, 64: BigInt64Array },
  { 1: Uint8Array, 8: Uint8Array, 16: Uint16Array, 32: Uint32Array, 64: BigUint64Array },
  { 16: Uint16Array, 32: Float32Array, 64: Float64Array },
  { 64: Uint32Array },
  { 16: Uint16Array },
];

export class ForgelineError extends Error {
  constructor(message, code) {
    super(message);
    this.name = "ForgelineError";
    this.code = code;
  }
}

// Returns an object with each generated function, and the module's own `exports` for C functions and `memory`.
// `source` is the module's bytes or URL, if it is not beside this file.
export default async function load(source = new URL(import.meta.url.replace(/\.m?js([?#].*)?$/, ".wasm"))) {
  const heap = new Heap();
  const { instance } = await WebAssembly.instantiate(await bytesOf(source), { wasi_snapshot_preview1: wasi(heap) });
  const { exports } = instance;
  heap.exports = exports;
  exports._initialize?.();
  const library = { exports };
  for (const symbol of Object.keys(exports)) {
    const call = exports[sibling(symbol, "_argv", () => "PPv")];
    if (call) {
      const signature = readSignature(heap, exports[symbol]());
      const step = exports[sibling(symbol, "_step", (depth) => `PviPS${(depth - 1).toString(36).toUpperCase()}_`)];
      library[signature.name] = (...values) =>
        step ? iterate(new Heap(exports), call, step, signature, values) : invoke(heap, call, signature, values);
    }
  }
  return library;
}

async function bytesOf(source) {
  if (source instanceof ArrayBuffer || ArrayBuffer.isView(source)) return source;
  if (String(source).startsWith("file:")) return (await import("node:fs/promises")).readFile(new URL(source));
  const response = await fetch(source);
  if (!response.ok) throw new Error(`cannot load ${source}: HTTP ${response.status}`);
  return response.arrayBuffer();
}

// The function with this ending that goes with a name_metadata, which is a C++ name if there is a namespace.
// `types` gives its mangled parameters, from the number of enclosing namespaces.
function sibling(symbol, ending, types) {
  if (symbol.endsWith("_metadata")) return symbol.replace(/_metadata$/, ending);
  if (!symbol.startsWith("_ZN") || !symbol.endsWith("_metadataEv")) return "";
  const parts = [];
  for (let rest = symbol.slice(3); /^\d/.test(rest); ) {
    const length = parseInt(rest, 10);
    const start = String(length).length;
    parts.push(rest.slice(start, start + length));
    rest = rest.slice(start + length);
  }
  parts.push(sibling(parts.pop(), ending));
  return `_ZN${parts.map((part) => part.length + part).join("")}E${types(parts.length - 1)}`;
}

// Views are made afresh for each access, because growing the memory detaches the old ones.
class Heap {
  blocks = [];

  constructor(exports = null) {
    this.exports = exports;
  }

  view(Type, address, length) {
    return new Type(this.exports.memory.buffer, address >>> 0, length);
  }

  get(address) {
    return this.view(Uint32Array, address, 1)[0];
  }

  set(address, value) {
    this.view(Uint32Array, address, 1)[0] = value;
  }

  text(address) {
    const bytes = this.view(Uint8Array, address);
    return new TextDecoder().decode(bytes.subarray(0, bytes.indexOf(0)));
  }

  // Zeroed memory that lasts until release().
  allocate(bytes) {
    const block = bytes < 2 ** 31 ? this.exports.malloc(bytes + ALIGNMENT) >>> 0 : 0;
    if (!block) throw new RangeError(`the module cannot allocate ${bytes} bytes`);
    this.blocks.push(block);
    const address = Math.ceil(block / ALIGNMENT) * ALIGNMENT;
    this.view(Uint8Array, address, bytes).fill(0);
    return address;
  }

  copyIn(Elements, array) {
    const address = this.allocate(array.byteLength);
    this.view(Elements, address, array.length).set(array);
    return address;
  }

  release() {
    for (const block of this.blocks.splice(0)) this.exports.free(block);
  }
}

function readSignature(heap, metadata) {
  const parameters = Array.from({ length: heap.get(metadata + METADATA.count) }, (_, index) => {
    const argument = heap.get(metadata + METADATA.arguments) + index * ARGUMENT.size;
    const type = heap.get(argument + ARGUMENT.type);
    return {
      name: heap.text(heap.get(argument + ARGUMENT.name)),
      role: heap.get(argument + ARGUMENT.role),
      dimensions: heap.get(argument + ARGUMENT.dimensions),
      type,
      Elements: ARRAYS[type & 0xff][type >> 8],
    };
  });
  const results = readResults(heap, heap.get(metadata + METADATA.results));
  return { name: heap.text(heap.get(metadata + METADATA.name)), parameters, results };
}

function readResults(heap, results) {
  if (!results) return { types: [] };
  return {
    types: [...heap.view(Uint32Array, heap.get(results + RESULTS.types), heap.get(results + RESULTS.count))],
    isTuple: heap.get(results + RESULTS.isTuple) !== 0,
    stateBytes: heap.get(results + RESULTS.stateBytes),
  };
}

function invoke(heap, call, signature, values) {
  try {
    const places = signature.results.types.map(() => heap.allocate(SCALAR_BYTES));
    start(heap, call, signature, values, places)();
    return readResult(heap, signature.results, places);
  } finally {
    heap.release();
  }
}

// The stream sees its inputs as they were when its first item was asked for.
function* iterate(heap, call, step, signature, values) {
  let state = 0;
  try {
    state = heap.allocate(signature.results.stateBytes);
    const places = signature.results.types.map(() => heap.allocate(SCALAR_BYTES));
    const items = heap.copyIn(Uint32Array, Uint32Array.from(places));
    const copyOut = start(heap, call, signature, values, [state]);
    while (checked(heap, step(state, 1, items))) {
      copyOut();
      yield readResult(heap, signature.results, places);
    }
    copyOut();
  } finally {
    if (state) step(state, -1, 0);
    heap.release();
  }
}

// Make the call, with `further` addresses after the arguments. Returns what copies the written arrays back.
function start(heap, call, { name, parameters }, values, further) {
  if (values.length !== parameters.length) {
    const names = parameters.map((parameter) => parameter.name).join(", ");
    throw new TypeError(`${name} takes ${parameters.length} arguments (${names}), not ${values.length}`);
  }
  const written = [];
  const argv = parameters.map((parameter, index) => {
    const where = `${name}: argument ${parameter.name}`;
    if (parameter.role === ROLE.scalar) return passScalar(heap, parameter, values[index], where);
    const { data, shape } = checkedBuffer(parameter, values[index], where);
    const host = heap.copyIn(parameter.Elements, data);
    if (parameter.role !== ROLE.input) written.push(() => data.set(heap.view(parameter.Elements, host, data.length)));
    return describeBuffer(heap, parameter, host, shape);
  });
  const code = call(heap.copyIn(Uint32Array, Uint32Array.from([...argv, ...further])));
  if (code) fail(heap, code);
  return () => written.forEach((copyOut) => copyOut());
}

function fail(heap, code) {
  throw new ForgelineError(heap.text(heap.exports.fl_last_error()), code);
}

function checked(heap, count) {
  return count < 0 ? fail(heap, count) : count;
}

function readResult(heap, { types, isTuple }, places) {
  const members = types.map((type, index) => {
    const [value] = heap.view(ARRAYS[type & 0xff][type >> 8], places[index], 1);
    return type >> 8 === 1 ? value !== 0 : value;
  });
  return isTuple ? members : members[0];
}

function passScalar(heap, { Elements }, value, where) {
  if (!["number", "bigint", "boolean"].includes(typeof value)) throw new TypeError(`${where} must be a number`);
  const isFloat = Elements.name.startsWith("Float");
  if (!isFloat && !Number.isInteger(Number(value))) throw new RangeError(`${where} must be an integer, not ${value}`);
  const exact = Elements.name.startsWith("Big") ? BigInt(value) : Number(value);
  const stored = Elements.of(exact);
  if (!isFloat && stored[0] !== exact) throw new RangeError(`${where} cannot hold ${value}`);
  return heap.copyIn(Elements, stored);
}

function checkedBuffer({ Elements, dimensions }, value, where) {
  const data = ArrayBuffer.isView(value) ? value : value?.data;
  const isPixels = Elements === Uint8Array && data instanceof Uint8ClampedArray;
  if (!(data instanceof Elements || isPixels)) throw new TypeError(`${where} must hold a ${Elements.name}`);
  const shape = value.shape ?? (dimensions === 0 ? [] : [data.length]);
  if (shape.length !== dimensions) throw new TypeError(`${where} must have a shape of ${dimensions} dimensions`);
  const isValid = shape.every((extent) => Number.isInteger(extent) && extent >= 0 && extent < 2 ** 31);
  if (!isValid || shape.reduce((count, extent) => count * extent, 1) !== data.length) {
    throw new RangeError(`${where} has ${data.length} elements, which is not the shape [${shape}]`);
  }
  return { data, shape };
}

function describeBuffer(heap, { type }, host, shape) {
  const buffer = heap.allocate(BUFFER.size + DIMENSION.size * shape.length);
  heap.set(buffer + BUFFER.host, host);
  heap.set(buffer + BUFFER.type, type | (1 << 16)); // One lane.
  heap.set(buffer + BUFFER.dimensions, shape.length);
  heap.set(buffer + BUFFER.dim, buffer + BUFFER.size);
  let stride = 1;
  [...shape].reverse().forEach((extent, index) => {
    const dimension = buffer + BUFFER.size + index * DIMENSION.size;
    heap.set(dimension + DIMENSION.extent, extent);
    heap.set(dimension + DIMENSION.stride, stride);
    stride *= extent;
  });
  return buffer;
}

// As much of WASI as a library needs: a console, a clock, an empty environment and no files.
function wasi(heap) {
  const [SUCCESS, BAD_DESCRIPTOR, NOT_IMPLEMENTED] = [0, 8, 52];
  const streams = { 1: lineWriter(console.log), 2: lineWriter(console.error) };
  const calls = {
    fd_write(descriptor, vectors, count, written) {
      if (!streams[descriptor]) return BAD_DESCRIPTOR;
      let total = 0;
      for (let vector = vectors; vector < vectors + 8 * count; vector += 8) {
        const bytes = heap.view(Uint8Array, heap.get(vector), heap.get(vector + 4));
        streams[descriptor](bytes);
        total += bytes.length;
      }
      heap.set(written, total);
      return SUCCESS;
    },
    fd_prestat_get: () => BAD_DESCRIPTOR,
    environ_get: () => SUCCESS,
    environ_sizes_get(count, bytes) {
      heap.set(count, 0);
      heap.set(bytes, 0);
      return SUCCESS;
    },
    clock_time_get(clock, precision, time) {
      heap.view(BigUint64Array, time, 1)[0] = BigInt(Math.round((clock === 0 ? Date.now() : performance.now()) * 1e6));
      return SUCCESS;
    },
    proc_exit(status) {
      throw new ForgelineError(`the module called exit(${status})`, status);
    },
  };
  return new Proxy(calls, { get: (known, name) => known[name] ?? (() => NOT_IMPLEMENTED) });
}

function lineWriter(print) {
  const decoder = new TextDecoder();
  let pending = "";
  return (bytes) => {
    const lines = (pending + decoder.decode(bytes, { stream: true })).split("\n");
    pending = lines.pop();
    for (const line of lines) print(line);
  };
}
