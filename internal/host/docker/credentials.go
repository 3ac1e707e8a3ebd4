package docker

import (
	"regexp"

	"github.com/distribution/reference"
	"github.com/docker/docker/api/types/registry"

	"bootagent/internal/secrets"
)

const (
	hub = "docker.io"
	// hubKey is what Docker Hub's credentials are filed under.
	hubKey = "https://index.docker.io/v1/"
	// tokenUser, as a user name, marks the password as an OAuth refresh token.
	tokenUser = "<token>"
)

// These decide who is handed the VM's identity, so they match whole names, with no port. A region's
// shape matters too: 123456789012.dkr.ecr.s3.amazonaws.com is a bucket that anyone can own.
var (
	googleRegistry = regexp.MustCompile(`^(?:(?:[a-z0-9-]+\.)?gcr\.io|(?:[a-z0-9-]+-)?docker\.pkg\.dev)$`)
	ecrRegistry    = regexp.MustCompile(`^\d{12}\.(?:dkr\.ecr(?:-fips)?\.(` + awsRegion + `)\.amazonaws\.com(?:\.cn)?` +
		`|dkr-ecr(?:-fips)?\.(` + awsRegion + `)\.on\.(?:aws|amazonwebservices\.com\.cn))$`)
)

const awsRegion = `[a-z]{2}(?:-[a-z]+)+-\d+`

// Credentials open one registry. The zero value pulls anonymously.
type Credentials struct {
	Registry string
	Username string
	Password secrets.Value
}

// IsEmpty reports whether there is nothing to present.
func (c Credentials) IsEmpty() bool { return c.Password.IsEmpty() }

func (c Credentials) header() (string, error) {
	if c.IsEmpty() {
		return "", nil
	}
	auth := registry.AuthConfig{ServerAddress: serverAddress(c.Registry), Username: c.Username, Password: c.Password.Reveal()}
	if c.Username == tokenUser {
		auth = registry.AuthConfig{ServerAddress: auth.ServerAddress, IdentityToken: auth.Password}
	}
	return registry.EncodeAuthConfig(auth)
}

// RegistryOf returns the host, with its port, that the engine will ask for an image.
func RegistryOf(image string) (string, error) {
	named, err := reference.ParseNormalizedNamed(image)
	if err != nil {
		return "", err
	}
	return reference.Domain(named), nil
}

// IsGoogleRegistry reports whether host is Artifact Registry or Container Registry.
func IsGoogleRegistry(host string) bool { return googleRegistry.MatchString(host) }

// ECRRegion returns the region of a private ECR registry, or "" for any other host.
func ECRRegion(host string) string {
	if match := ecrRegistry.FindStringSubmatch(host); match != nil {
		return match[1] + match[2]
	}
	return ""
}

func serverAddress(host string) string {
	if host == hub {
		return hubKey
	}
	return host
}
