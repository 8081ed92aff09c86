CREATE TABLE IF NOT EXISTS customers (
    id text PRIMARY KEY,
    email text NOT NULL UNIQUE,
    password_hash blob NOT NULL,
    plan text NOT NULL DEFAULT 'free',
    link_code text UNIQUE,
    link_code_expires integer
);

CREATE TABLE IF NOT EXISTS sessions (
    id text PRIMARY KEY,
    customer text NOT NULL REFERENCES customers ON DELETE CASCADE
);

CREATE TABLE IF NOT EXISTS orders (
    number integer PRIMARY KEY AUTOINCREMENT,
    customer text NOT NULL REFERENCES customers ON DELETE CASCADE,
    item text NOT NULL,
    status text NOT NULL
);

CREATE TABLE IF NOT EXISTS messengers (
    channel text,
    sender text,
    customer text NOT NULL REFERENCES customers ON DELETE CASCADE,
    PRIMARY KEY (channel, sender)
);
