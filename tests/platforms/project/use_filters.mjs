// Calls the module through its loader, and gives what happened as JSON.
import load from "./build/wasm32-wasi/filters.mjs";

function failure(call) {
  try {
    call();
  } catch (error) {
    return `${error.name}: ${error.message}`;
  }
}

export default async function use() {
  const filters = await load();
  // Large enough to make the module's memory grow during the call.
  const shape = [1200, 1500];
  const image = Uint16Array.from({ length: shape[0] * shape[1] }, (_, index) => index * 7919);
  const smoothed = new Uint16Array(image.length);
  filters.smooth({ data: image, shape }, { data: smoothed, shape }, new Int32Array(1));
  const moved = new Float64Array(2);
  filters.affine(Float32Array.of(1, 2), 0.5, 2n ** 40n, moved);
  return JSON.stringify({
    sum: smoothed.reduce((sum, value) => sum + value, 0),
    moved: [...moved],
    failures: [
      failure(() => filters.affine(new Float32Array(1), 1, 0, moved)),
      failure(() => filters.affine(new Uint8Array(2), 1, 0, moved)),
      failure(() => filters.affine(new Float32Array(2), 1, 0.5, moved)),
      failure(() => filters.affine({ data: new Float32Array(2), shape: [3] }, 1, 0, moved)),
      failure(() => filters.affine(moved)),
    ],
  });
}
