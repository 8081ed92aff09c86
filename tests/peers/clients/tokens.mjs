// Signs the claims with a new key for each algorithm, and prints the tokens and the public keys: CLAIMS SECRET
import { constants, createHmac, generateKeyPairSync, sign } from "node:crypto";

const [claims, secret] = process.argv.slice(2);
const encode = (data) => Buffer.from(data).toString("base64url");
const rsa = (modulusLength) => generateKeyPairSync("rsa", { modulusLength });
const curve = (namedCurve) => generateKeyPairSync("ec", { namedCurve });
const long = rsa(2048);
const pairs = {
  RS256: long, RS384: long, RS512: long, PS256: long, PS384: long, PS512: long,
  "RS256 short": rsa(1024), "RS256 nearly": rsa(2047),
  ES256: curve("P-256"), ES384: curve("P-384"), ES512: curve("P-521"),
  EdDSA: generateKeyPairSync("ed25519"),
  HS256: null, HS384: null, HS512: null,
};

const keys = [];
const tokens = {};
for (const [kid, pair] of Object.entries(pairs)) {
  const [alg] = kid.split(" ");
  const hash = alg === "EdDSA" ? null : `sha${alg.slice(2)}`;
  const message = `${encode(JSON.stringify({ alg, kid }))}.${encode(claims)}`;
  const pss = { padding: constants.RSA_PKCS1_PSS_PADDING, saltLength: constants.RSA_PSS_SALTLEN_DIGEST };
  const options = { key: pair?.privateKey, dsaEncoding: "ieee-p1363", ...(alg.startsWith("PS") && pss) };
  const signature = pair ? sign(hash, Buffer.from(message), options) : createHmac(hash, secret).update(message).digest();
  tokens[kid] = `${message}.${encode(signature)}`;
  if (pair) keys.push({ ...pair.publicKey.export({ format: "jwk" }), kid });
}
console.log(JSON.stringify({ keys, tokens }));
