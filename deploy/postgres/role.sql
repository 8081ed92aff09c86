-- A least-privilege role for context-proxy. It works under forced row-level security, without
-- BYPASSRLS, and can read only the columns that the look-up needs: never an email.
--
-- Run it as the tables' owner, with CREATEROLE, then give the role a password:
--     psql "$ADMIN_URL" -f role.sql -c '\password context_proxy'
-- It is safe to run again. Do so after adding the style column.

DO $$
DECLARE
    relation text;
BEGIN
    IF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = 'context_proxy') THEN
        CREATE ROLE context_proxy LOGIN;
    END IF;

    GRANT SELECT (id, wallet_address) ON users TO context_proxy;
    GRANT SELECT (id, owner_user_id, created_at) ON billing_accounts TO context_proxy;
    GRANT SELECT (billing_account_id) ON charge_receipts TO context_proxy;

    IF EXISTS (SELECT FROM pg_attribute WHERE attrelid = 'users'::regclass AND attname = 'communication_style') THEN
        GRANT SELECT (communication_style) ON users TO context_proxy;
    END IF;
    -- The name is read only to mask it in segments.
    IF EXISTS (SELECT FROM pg_attribute WHERE attrelid = 'users'::regclass AND attname = 'name') THEN
        GRANT SELECT (name) ON users TO context_proxy;
    END IF;

    FOREACH relation IN ARRAY ARRAY['users', 'billing_accounts', 'charge_receipts'] LOOP
        EXECUTE format('DROP POLICY IF EXISTS context_proxy_reads ON %I', relation);
        EXECUTE format('CREATE POLICY context_proxy_reads ON %I FOR SELECT TO context_proxy USING (true)', relation);
    END LOOP;
END
$$;
