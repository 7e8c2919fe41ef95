// Search a compressed collection with Qdrant's own JavaScript client: plainly, under a filter, and in a fusion.
//
//   magic-vdb request qdrant:URL COLLECTION --save-calibration calibration.safetensors > request.json
//   node search.js URL COLLECTION request.json calibration.safetensors query.json
//
// query.json has your models' output, {"tokens": [[...], ...], "dense": [...]}, and a "tenant".
import { readFileSync } from "node:fs";
import { QdrantClient } from "@qdrant/js-client-rest";
import { summariser, unit } from "./summary.js";

const [url, collection, requestFile, calibrationFile, queryFile] = process.argv.slice(2);
const client = new QdrantClient({ url, checkCompatibility: false });
const [template, summarise] = [readFileSync(requestFile, "utf8"), summariser(calibrationFile)];
const { tokens, dense, tenant } = JSON.parse(readFileSync(queryFile, "utf8"));

const rows = tokens.map(unit); // For a cosine field. In a dot-product one, leave them as they are.
const vectors = { $QUERY: rows, $SUMMARY: summarise(rows) };
const request = JSON.parse(template, (key, value) => (key === "nearest" ? vectors[value] : value));
const filter = { must: [{ key: "tenant", match: { value: tenant } }] };

// As a prefetch, it is the same request less what it asks to have returned.
const { with_payload, with_vector, ...stage } = request;
const fusion = { prefetch: [{ query: dense, using: "dense", limit: 10 }, stage], query: { fusion: "rrf" }, with_vector };

const found = {};
for (const [name, body] of Object.entries({ plain: request, filtered: { ...request, filter }, hybrid: { ...fusion, filter } })) {
  const { points } = await client.query(collection, body);
  found[name] = points.map(({ id, score }) => ({ id, score }));
}
console.log(JSON.stringify(found));
