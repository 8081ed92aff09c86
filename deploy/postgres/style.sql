ALTER TABLE users ADD COLUMN IF NOT EXISTS communication_style text;
