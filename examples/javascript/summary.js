// A query's summary, from a calibration file. It needs no package.
import { readFileSync } from "node:fs";

export const unit = (vector) => {
  const length = Math.hypot(...vector);
  return Array.from(vector, (value) => value / length);
};

/** A vector times a matrix that is stored row by row. */
function times(vector, matrix) {
  const result = new Float64Array(matrix.length / vector.length);
  vector.forEach((value, row) => {
    for (let at = 0; at < result.length; at++) result[at] += value * matrix[row * result.length + at];
  });
  return result;
}

/** Returns a function from a query's tokens to its summary. Without a file, that is their mean direction. */
export function summariser(path) {
  const sum = (rows) => rows.reduce((total, row) => total.map((value, at) => value + row[at]));
  const file = path && readFileSync(path);
  const start = file && 8 + Number(file.readBigUInt64LE(0));
  const header = file && JSON.parse(file.subarray(8, start));
  if (!header?.["summary.layer"]) return (tokens) => unit(sum(tokens));

  const [layer, toQuery] = ["summary.layer", "summary.to_query"].map((name) => {
    const [first, end] = header[name].data_offsets;
    return new Float32Array(new Uint8Array(file.subarray(start + first, start + end)).buffer);
  });
  const features = (token) => times([...token, Math.hypot(...token)], layer).map((value) => Math.max(value, 0));
  return (tokens) => unit(times(sum(tokens.map(features)), toQuery));
}
