CREATE INDEX IF NOT EXISTS atoms_access_idx ON atoms (access_count DESC, last_accessed_at DESC)
    WHERE status = 'active';
CREATE INDEX IF NOT EXISTS atoms_embedding_signature_idx
    ON atoms (embedding_provider, embedding_model, embedding_dimensions) WHERE embedding IS NOT NULL;
CREATE INDEX IF NOT EXISTS atom_relations_type_idx ON atom_relations (relation_type, weight DESC);
