// Usage: node decide.cjs PROTO_FOLDER HOST:PORT CA_FILE TOKEN POLICY INPUTS_JSON
const fs = require("node:fs");
const grpc = require("@grpc/grpc-js");
const loader = require("@grpc/proto-loader");

const [protoFolder, address, caFile, token, policy, inputs] = process.argv.slice(2);
const definition = loader.loadSync("decision/v1/decision.proto", { includeDirs: [protoFolder] });
const { DecisionService } = grpc.loadPackageDefinition(definition).decision.v1;

// proto-loader does not turn an object into a google.protobuf.Struct.
const kinds = { number: "numberValue", string: "stringValue", boolean: "boolValue" };
const struct = (object) => ({
  fields: Object.fromEntries(Object.entries(object).map(([name, value]) => [name, { [kinds[typeof value]]: value }])),
});

const client = new DecisionService(address, grpc.credentials.createSsl(fs.readFileSync(caFile)));
const metadata = new grpc.Metadata();
metadata.set("authorization", `Bearer ${token}`);
client.decide({ policy, inputs: struct(JSON.parse(inputs)) }, metadata, (error, reply) => {
  console.log(JSON.stringify(error ? { code: error.code, message: error.details } : reply));
  client.close();
});
