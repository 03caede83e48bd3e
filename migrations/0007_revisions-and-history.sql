-- Adds what the resident index and the history need. No atom is rewritten.

-- Searching happens in the resident index, and these made every write slow.
DROP INDEX IF EXISTS atoms_search_gin, atoms_content_trgm, atoms_metadata_gin, atoms_tags_gin,
    atoms_kind_idx, atoms_access_idx, atoms_embedding_signature_idx;
DO $$
DECLARE
    hnsw regclass;
BEGIN
    FOR hnsw IN
        SELECT indexrelid FROM pg_index JOIN pg_class ON oid = indexrelid
        WHERE indrelid = 'atoms'::regclass AND relname ~ '^atoms_embedding_hnsw_[0-9]+$'
    LOOP
        EXECUTE format('DROP INDEX %s', hnsw);
    END LOOP;
END $$;

ALTER TABLE atoms
    -- The namespace's revision when this row last changed.
    ADD COLUMN revision bigint NOT NULL DEFAULT 0,
    -- Orders atoms that share a created_at.
    ADD COLUMN sequence bigint,
    -- When the text was last asserted, if later than created_at.
    ADD COLUMN stated_at timestamptz,
    -- Shared by the pieces of one remembered text.
    ADD COLUMN piece_of uuid,
    -- Derived from the text and tags. A null wording_hash means that both are still to be derived.
    ADD COLUMN wording_hash bytea,
    ADD COLUMN slots text[],
    -- One row that cannot be read would fail every search of its namespace, so it is refused instead.
    ADD CONSTRAINT atoms_readable_check CHECK (
        jsonb_typeof(metadata) = 'object' AND jsonb_typeof(source) = 'object'
        AND least(created_at, updated_at, expires_at, last_accessed_at, stated_at) >= '0001-01-01 00:00Z'
        AND greatest(created_at, updated_at, expires_at, last_accessed_at, stated_at) < '10000-01-01 00:00Z'
    ) NOT VALID,
    -- Keeps a small vector in its row, which halves the cost of writing and reading it.
    SET (toast_tuple_target = 8160);

CREATE SEQUENCE atoms_sequence_seq OWNED BY atoms.sequence;
ALTER TABLE atoms ALTER COLUMN sequence SET DEFAULT nextval('atoms_sequence_seq');

CREATE INDEX atoms_revision_idx ON atoms (namespace, revision, id);
CREATE INDEX atoms_wording_idx ON atoms (namespace, wording_hash);
CREATE INDEX atoms_slot_idx ON atoms USING gin (slots) WITH (fastupdate = off)
    WHERE slots IS NOT NULL AND status = 'active';
CREATE INDEX atoms_unembedded_idx ON atoms (id) WHERE embedding IS NULL;

CREATE TABLE namespace_revisions (
    namespace text PRIMARY KEY,
    revision bigint NOT NULL DEFAULT 0,
    -- Removals up to this revision are forgotten, so an older index must be rebuilt.
    pruned_through bigint NOT NULL DEFAULT 0,
    writer xid8,
    written_at timestamptz
);
INSERT INTO namespace_revisions (namespace) SELECT DISTINCT namespace FROM atoms;

-- Atoms that left a namespace, by deletion or by a move.
CREATE TABLE atom_removals (
    namespace text NOT NULL,
    revision bigint NOT NULL,
    atom_id uuid NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX atom_removals_revision_idx ON atom_removals (namespace, revision);

-- What an atom was until valid_until.
CREATE TABLE atom_versions (
    id bigserial PRIMARY KEY,
    atom_id uuid NOT NULL REFERENCES atoms ON DELETE CASCADE ON UPDATE CASCADE,
    -- Where it was then. A move must not show an earlier text to the new namespace's readers.
    namespace text NOT NULL,
    version int NOT NULL,
    content text NOT NULL,
    summary text,
    status text NOT NULL,
    expires_at timestamptz,
    valid_until timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX atom_versions_atom_idx ON atom_versions (atom_id, valid_until);

-- The one model whose vectors this database holds.
CREATE TABLE embedding_model (
    singleton boolean PRIMARY KEY DEFAULT true CHECK (singleton),
    provider text NOT NULL,
    model text NOT NULL,
    -- Null for a local model, whose file decides.
    dimensions int,
    -- A hash of the base URL that the user chose for it.
    endpoint text
);
-- Where there are several, the newest atom shows which one is in use.
INSERT INTO embedding_model (provider, model, dimensions)
SELECT embedding_provider, embedding_model, embedding_dimensions
FROM atoms WHERE embedding IS NOT NULL
GROUP BY 1, 2, 3 ORDER BY max(created_at) DESC, count(*) DESC LIMIT 1;

-- Locks the namespace until the transaction ends, and gives the revision that it is writing.
-- The lock makes revisions commit in order, so a reader at revision N has missed nothing below N.
CREATE FUNCTION foundation_revision(name text) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    writing bigint;
BEGIN
    SELECT revision INTO writing FROM namespace_revisions
    WHERE namespace = name AND writer = pg_current_xact_id() AND written_at = now();
    IF NOT FOUND THEN
        INSERT INTO namespace_revisions AS stored (namespace, revision, writer, written_at)
        VALUES (name, 1, pg_current_xact_id(), now())
        ON CONFLICT (namespace) DO UPDATE
        SET revision = stored.revision + 1, writer = excluded.writer, written_at = excluded.written_at
        RETURNING revision INTO writing;
    END IF;
    RETURN writing;
END $$;

CREATE OR REPLACE FUNCTION foundation_atoms_search_document() RETURNS trigger
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
DECLARE
    same_vector boolean;
BEGIN
    -- Plain SQL can write these, and they have an obvious meaning.
    NEW.tags := array_remove(NEW.tags, NULL);
    NEW.expires_at := nullif(NEW.expires_at, 'infinity');
    IF TG_OP = 'INSERT' OR (NEW.content, NEW.summary, NEW.tags) IS DISTINCT FROM (OLD.content, OLD.summary, OLD.tags) THEN
        -- Foundation MCP 0.3 searches this column when it shares the database.
        NEW.search_document := to_tsvector(
            'simple', concat_ws(' ', NEW.content, NEW.summary, array_to_string(NEW.tags, ' '))
        );
    END IF;
    IF TG_OP = 'INSERT' THEN
        NEW.revision := foundation_revision(NEW.namespace);
        RETURN NEW;
    END IF;

    same_vector := CASE WHEN NEW.embedding_dimensions IS DISTINCT FROM OLD.embedding_dimensions THEN false
                        ELSE NEW.embedding IS NOT DISTINCT FROM OLD.embedding END;
    IF NEW.content <> OLD.content THEN
        NEW.stated_at := now();
        IF same_vector THEN
            -- It describes the old text.
            NEW.embedding := NULL;
            NEW.embedding_provider := NULL;
            NEW.embedding_model := NULL;
            NEW.embedding_dimensions := NULL;
        END IF;
    END IF;
    IF (NEW.content, NEW.tags) IS DISTINCT FROM (OLD.content, OLD.tags) THEN
        NEW.wording_hash := NULL;
    END IF;
    IF (NEW.content, NEW.summary, NEW.status) IS DISTINCT FROM (OLD.content, OLD.summary, OLD.status)
       OR (OLD.expires_at <= now() AND NEW.expires_at IS DISTINCT FROM OLD.expires_at)
    THEN
        -- An atom that was retired before histories were kept had been current until then.
        IF OLD.status <> 'active' AND OLD.updated_at > OLD.created_at
           AND NOT EXISTS (SELECT FROM atom_versions WHERE atom_id = OLD.id)
        THEN
            INSERT INTO atom_versions (atom_id, namespace, version, content, summary, status, expires_at, valid_until)
            SELECT OLD.id, OLD.namespace, OLD.version, OLD.content, OLD.summary, 'active', OLD.expires_at,
                least(OLD.updated_at, min(created_at))
            FROM atom_relations WHERE to_atom_id = OLD.id AND relation_type = 'supersedes';
        END IF;
        INSERT INTO atom_versions (atom_id, namespace, version, content, summary, status, expires_at)
        VALUES (OLD.id, OLD.namespace, OLD.version, OLD.content, OLD.summary, OLD.status, OLD.expires_at);
    END IF;
    IF NEW.updated_at = OLD.updated_at
       AND (NEW.namespace, NEW.content, NEW.summary, NEW.kind, NEW.status, NEW.importance,
            NEW.confidence, NEW.tags, NEW.metadata, NEW.source, NEW.expires_at, NEW.version)
       IS DISTINCT FROM
           (OLD.namespace, OLD.content, OLD.summary, OLD.kind, OLD.status, OLD.importance,
            OLD.confidence, OLD.tags, OLD.metadata, OLD.source, OLD.expires_at, OLD.version)
    THEN
        NEW.updated_at := now();
        NEW.revision := -1;
    END IF;
    IF (NEW.namespace, NEW.id) <> (OLD.namespace, OLD.id) THEN
        INSERT INTO atom_removals VALUES (OLD.namespace, foundation_revision(OLD.namespace), OLD.id);
    END IF;
    -- Access counts and derived columns alone leave the revision, and so take no lock.
    IF NOT same_vector
       OR (NEW.id, NEW.revision, NEW.created_at, NEW.updated_at, NEW.stated_at,
           NEW.embedding_provider, NEW.embedding_model)
       IS DISTINCT FROM
          (OLD.id, OLD.revision, OLD.created_at, OLD.updated_at, OLD.stated_at,
           OLD.embedding_provider, OLD.embedding_model)
    THEN
        NEW.revision := foundation_revision(NEW.namespace);
    END IF;
    RETURN NEW;
END $$;

CREATE FUNCTION foundation_atom_removed() RETURNS trigger
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    INSERT INTO atom_removals VALUES (OLD.namespace, foundation_revision(OLD.namespace), OLD.id);
    RETURN NULL;
END $$;
CREATE TRIGGER atoms_removed_trigger AFTER DELETE ON atoms
    FOR EACH ROW EXECUTE FUNCTION foundation_atom_removed();

-- An atom's index entry holds its relations and feedback. Any change of the revision column
-- makes the atom's own trigger stamp it afresh.
CREATE FUNCTION foundation_relation_changed() RETURNS trigger
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    UPDATE atoms SET revision = -1
    WHERE id IN (OLD.from_atom_id, OLD.to_atom_id, NEW.from_atom_id, NEW.to_atom_id);
    RETURN NULL;
END $$;
CREATE TRIGGER atom_relations_changed_trigger AFTER INSERT OR UPDATE OR DELETE ON atom_relations
    FOR EACH ROW EXECUTE FUNCTION foundation_relation_changed();

CREATE FUNCTION foundation_feedback_changed() RETURNS trigger
LANGUAGE plpgsql SET search_path FROM CURRENT AS $$
BEGIN
    UPDATE atoms SET revision = -1 WHERE id IN (OLD.atom_id, NEW.atom_id);
    RETURN NULL;
END $$;
CREATE TRIGGER atom_feedback_changed_trigger AFTER INSERT OR UPDATE OR DELETE ON atom_feedback
    FOR EACH ROW EXECUTE FUNCTION foundation_feedback_changed();

-- A program whose newest migration is below oldest_reader must refuse this database.
ALTER TABLE foundation_schema ADD COLUMN oldest_reader int;
