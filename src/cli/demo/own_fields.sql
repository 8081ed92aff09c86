CREATE TABLE customers (id text PRIMARY KEY, plan text, seats integer, locale text, time_zone text, is_staff boolean);

INSERT INTO customers VALUES
    ('cus_1', 'pro', 60, 'en_US', 'America/Chicago', true),
    ('cus_7', 'free', 1, 'de_DE.UTF-8', 'Europe/Berlin', false),
    ('cus_1042', 'PRO', 14, 'pt_BR', 'ask five@example.com', false);
