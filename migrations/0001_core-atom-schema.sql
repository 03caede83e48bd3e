CREATE EXTENSION IF NOT EXISTS vector;
CREATE EXTENSION IF NOT EXISTS pgcrypto;
CREATE EXTENSION IF NOT EXISTS pg_trgm;

CREATE TABLE atoms (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    namespace text NOT NULL DEFAULT 'default',
    content text NOT NULL,
    normalized_content text NOT NULL,
    content_hash char(64) NOT NULL,
    summary text,
    kind text NOT NULL DEFAULT 'fact' CHECK (kind IN (
        'fact', 'preference', 'person', 'event', 'task', 'note', 'procedure', 'concept', 'observation'
    )),
    status text NOT NULL DEFAULT 'active' CHECK (status IN ('active', 'archived', 'deleted')),
    importance float8 NOT NULL DEFAULT 0.5 CHECK (importance BETWEEN 0 AND 1),
    confidence float8 NOT NULL DEFAULT 1.0 CHECK (confidence BETWEEN 0 AND 1),
    tags text[] NOT NULL DEFAULT ARRAY[]::text[],
    metadata jsonb NOT NULL DEFAULT '{}',
    source jsonb NOT NULL DEFAULT '{}',
    embedding vector,
    embedding_provider text,
    embedding_model text,
    embedding_dimensions int,
    search_document tsvector NOT NULL DEFAULT '',
    version int NOT NULL DEFAULT 1,
    access_count bigint NOT NULL DEFAULT 0,
    last_accessed_at timestamptz,
    expires_at timestamptz,
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now(),
    UNIQUE (namespace, content_hash),
    CONSTRAINT atoms_embedding_shape_check CHECK (
        num_nulls(embedding, embedding_provider, embedding_model, embedding_dimensions) IN (0, 4)
        AND embedding_dimensions IS NOT DISTINCT FROM vector_dims(embedding)
    )
);

CREATE INDEX atoms_namespace_status_idx ON atoms (namespace, status, updated_at DESC);
CREATE INDEX atoms_kind_idx ON atoms (kind);
CREATE INDEX atoms_expires_idx ON atoms (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX atoms_tags_gin ON atoms USING gin (tags);
CREATE INDEX atoms_metadata_gin ON atoms USING gin (metadata);
CREATE INDEX atoms_search_gin ON atoms USING gin (search_document);
CREATE INDEX atoms_content_trgm ON atoms USING gin (content gin_trgm_ops);

CREATE FUNCTION foundation_atoms_search_document() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.search_document := to_tsvector(
        'simple', concat_ws(' ', NEW.content, NEW.summary, array_to_string(NEW.tags, ' '))
    );
    NEW.updated_at := now();
    RETURN NEW;
END $$;

CREATE TRIGGER atoms_search_document_trigger BEFORE INSERT OR UPDATE ON atoms
    FOR EACH ROW EXECUTE FUNCTION foundation_atoms_search_document();

CREATE TABLE atom_relations (
    id uuid PRIMARY KEY DEFAULT gen_random_uuid(),
    from_atom_id uuid NOT NULL REFERENCES atoms ON DELETE CASCADE,
    to_atom_id uuid NOT NULL REFERENCES atoms ON DELETE CASCADE,
    relation_type text NOT NULL,
    weight float8 NOT NULL DEFAULT 1.0 CHECK (weight BETWEEN 0 AND 1),
    metadata jsonb NOT NULL DEFAULT '{}',
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now(),
    UNIQUE (from_atom_id, to_atom_id, relation_type),
    CONSTRAINT atom_relations_no_self CHECK (from_atom_id <> to_atom_id)
);

CREATE INDEX atom_relations_from_idx ON atom_relations (from_atom_id);
CREATE INDEX atom_relations_to_idx ON atom_relations (to_atom_id);

CREATE TABLE atom_events (
    id bigserial PRIMARY KEY,
    operation text NOT NULL,
    atom_id uuid REFERENCES atoms ON DELETE SET NULL,
    details jsonb NOT NULL DEFAULT '{}',
    created_at timestamptz NOT NULL DEFAULT now()
);

CREATE INDEX atom_events_atom_idx ON atom_events (atom_id, created_at DESC);
CREATE INDEX atom_events_time_idx ON atom_events (created_at DESC);
