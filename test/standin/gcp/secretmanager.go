package gcp

import (
	"hash/crc32"
	"strings"
	"sync"
)

type secretVersion struct {
	data      []byte
	crc32c    uint32
	destroyed bool
}

// SecretManager serves the REST API whose URL goes in
// CLOUDSDK_API_ENDPOINT_OVERRIDES_SECRETMANAGER. Its methods take a secret's
// name in Project, or a whole "projects/P/secrets/NAME".
type SecretManager struct {
	mu      sync.Mutex
	secrets map[string][]secretVersion
	denied  map[string]bool
	calls   map[string]int
}

// NewSecretManager returns a store with no secrets.
func NewSecretManager() *SecretManager {
	return &SecretManager{secrets: map[string][]secretVersion{}, denied: map[string]bool{}, calls: map[string]int{}}
}

// Set adds a version to a secret, which it creates if need be. Versions count from 1.
func (s *SecretManager) Set(name, value string) {
	s.add(name, secretVersion{data: []byte(value), crc32c: checksum([]byte(value))})
}

// SetCorrupt adds a version whose checksum does not fit its value.
func (s *SecretManager) SetCorrupt(name, value string) {
	s.add(name, secretVersion{data: []byte(value), crc32c: checksum([]byte(value)) + 1})
}

// Create makes a secret that has no version yet.
func (s *SecretManager) Create(name string) { s.add(name) }

func (s *SecretManager) add(name string, versions ...secretVersion) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.secrets[resourceName(name)] = append(s.secrets[resourceName(name)], versions...)
}

// Latest returns the secret's newest version, unless that is absent or destroyed.
func (s *SecretManager) Latest(name string) (value string, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	versions := s.secrets[resourceName(name)]
	if len(versions) == 0 {
		return "", false
	}
	latest := versions[len(versions)-1]
	return string(latest.data), !latest.destroyed
}

// Deny refuses access to a secret, until Allow.
func (s *SecretManager) Deny(name string) { s.setDenied(name, true) }

// Allow undoes Deny.
func (s *SecretManager) Allow(name string) { s.setDenied(name, false) }

func (s *SecretManager) setDenied(name string, denied bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.denied[resourceName(name)] = denied
}

// Calls counts the calls of an operation: "access", "addVersion" or "destroy".
func (s *SecretManager) Calls(operation string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.calls[operation]
}

// resourceName names Project by its number, as the service's answers do.
func resourceName(name string) string {
	if !strings.HasPrefix(name, "projects/") {
		name = "projects/" + Project + "/secrets/" + name
	}
	return strings.Replace(name, "projects/"+Project+"/", "projects/"+ProjectNumber+"/", 1)
}

func checksum(data []byte) uint32 {
	return crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli))
}
