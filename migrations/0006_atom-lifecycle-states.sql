ALTER TABLE atoms
    DROP CONSTRAINT IF EXISTS atoms_status_check,
    ADD CONSTRAINT atoms_status_check
        CHECK (status IN ('active', 'resolved', 'superseded', 'deprecated', 'archived', 'deleted'));

-- The trigger would overwrite these atoms' updated_at.
ALTER TABLE atoms DISABLE TRIGGER USER;
UPDATE atoms SET status = 'superseded'
WHERE status = 'archived'
  AND id IN (SELECT to_atom_id FROM atom_relations WHERE relation_type = 'supersedes');
ALTER TABLE atoms ENABLE TRIGGER USER;
