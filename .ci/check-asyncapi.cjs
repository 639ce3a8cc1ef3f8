// Fails unless AsyncAPI's own parser accepts the document, with no error or warning.
const { Parser, fromFile } = require("@asyncapi/parser");

const path = require("node:path").resolve(process.argv[2]);
fromFile(new Parser(), path).parse().then(({ document, diagnostics }) => {
  const faults = diagnostics.filter((found) => found.severity <= 1);
  for (const found of faults) console.error(`${found.path.join(".")}: ${found.message}`);
  if (!document || faults.length) process.exit(1);
  console.log(`AsyncAPI ${document.version()}: ${document.channels().length} channels, valid`);
});
