package packages

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/armor"

	"bootagent/internal/bootstrap"
	"bootagent/internal/fetch/signature"
	"bootagent/internal/host/atomicfile"
	"bootagent/internal/secrets"
)

type armoredKey string

func (k armoredKey) Validate() error {
	if key, err := signature.ParseKey(string(k)); err != nil || key.IsMinisign() {
		return errors.New("must be OpenPGP public keys, as gpg --export --armor prints them")
	}
	return nil
}

// repositoryFiles is how one package manager is told of a repository.
type repositoryFiles struct{ keyPath, sourcePath, source string }

func (s *step) convergeRepository(task *bootstrap.Task, m manager) error {
	files, err := m.describe("bootagent-"+s.name, s.Repository)
	if err != nil {
		return err
	}
	public := atomicfile.Attributes{Mode: 0o644}
	if !s.Repository.Unverified {
		key, err := s.Repository.readKey()
		if errors.Is(err, fs.ErrNotExist) && task.DryRun {
			err = task.Change("write "+files.keyPath, nil) // An earlier step is to make the key's file.
		} else if err == nil {
			_, err = task.WriteFile(files.keyPath, secrets.Plain(string(key)), public)
		}
		if err != nil {
			return err
		}
	}
	_, err = task.WriteFile(files.sourcePath, secrets.Plain(files.source), public)
	return err
}

// readKey armors a binary key, since that is the one form that both apt and rpm read.
func (r *Repository) readKey() (armoredKey, error) {
	if r.KeyFile == "" {
		return r.Key, nil
	}
	content, err := os.ReadFile(string(r.KeyFile))
	if err != nil {
		return "", fmt.Errorf("read the repository's key: %w", err)
	}
	if ring, err := openpgp.ReadKeyRing(bytes.NewReader(content)); err == nil && len(ring) > 0 && len(ring.DecryptionKeys()) == 0 {
		var armored bytes.Buffer
		encoder, _ := armor.Encode(&armored, openpgp.PublicKeyType, nil) // Writing to memory cannot fail.
		_, _ = encoder.Write(content)
		_ = encoder.Close()
		content = append(armored.Bytes(), '\n')
	}
	if err := armoredKey(content).Validate(); err != nil {
		return "", fmt.Errorf("%s %w", r.KeyFile, err)
	}
	return armoredKey(content), nil
}
