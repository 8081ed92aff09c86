CREATE TABLE customers (id text PRIMARY KEY, plan text, seats integer, locale text, time_zone text, is_staff boolean);

INSERT INTO customers VALUES ('cus_1042', 'PRO', 14, 'pt_BR', 'ask five@example.com', false);
