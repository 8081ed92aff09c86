CREATE TABLE users (id text PRIMARY KEY, name text, email text, wallet_address text, communication_style text);
CREATE TABLE billing_accounts (id text PRIMARY KEY, owner_user_id text NOT NULL, created_at text NOT NULL);
CREATE TABLE charge_receipts (billing_account_id text NOT NULL);
CREATE INDEX receipts_by_account ON charge_receipts (billing_account_id);

INSERT INTO users VALUES
    ('1', NULL, 'one@example.com', NULL, NULL),
    ('2', NULL, 'two@example.com', NULL, 'friendly, with examples'),
    ('3', NULL, 'three@example.com', NULL, 'direct, technical'),
    ('4', NULL, 'four@example.com', '0x00000000000000000000000000000000000000Aa', 'terse; cc four@example.com');

INSERT INTO billing_accounts VALUES
    ('11111111-1111-4111-8111-111111111111', '1', datetime('now', '-1 day')),
    ('22222222-2222-4222-8222-222222222222', '2', datetime('now', '-12 days')),
    ('33333333-3333-4333-8333-333333333333', '3', datetime('now', '-300 days')),
    ('44444444-4444-4444-8444-444444444444', '4', datetime('now', '-600 days'));

WITH RECURSIVE counter (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counter WHERE n < 150)
INSERT INTO charge_receipts
SELECT id FROM billing_accounts, counter
WHERE n <= CASE owner_user_id WHEN '2' THEN 25 WHEN '3' THEN 150 ELSE 2 END;
