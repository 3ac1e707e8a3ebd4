package aws

import (
	"fmt"
	"slices"
)

type secretVersion struct {
	id      string
	value   []byte
	binary  bool
	stages  []string
	deleted bool
}

// SetSecret adds a version to a Secrets Manager secret and returns its id. The
// version takes the given stages, or AWSCURRENT; the one that loses AWSCURRENT
// becomes AWSPREVIOUS.
func (a *API) SetSecret(name, value string, stages ...string) string {
	return a.addSecretVersion(name, secretVersion{value: []byte(value), stages: stages})
}

// SetBinarySecret is SetSecret for a SecretBinary.
func (a *API) SetBinarySecret(name string, value []byte) string {
	return a.addSecretVersion(name, secretVersion{value: value, binary: true})
}

// HasSecret reports whether the secret exists and is not marked for deletion.
func (a *API) HasSecret(name string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	versions := a.secrets[locate(Region, name)]
	return len(versions) > 0 && !versions[0].deleted
}

func (a *API) addSecretVersion(name string, added secretVersion) string {
	a.mu.Lock()
	defer a.mu.Unlock()
	key := locate(Region, name)
	versions := a.secrets[key]
	if len(versions) > 0 && versions[0].deleted {
		versions = nil
	}
	if len(added.stages) == 0 {
		added.stages = []string{"AWSCURRENT"}
	}
	replacesCurrent := slices.Contains(added.stages, "AWSCURRENT")
	for i, old := range versions {
		var kept []string
		for _, stage := range old.stages {
			switch {
			case replacesCurrent && stage == "AWSCURRENT":
				kept = append(kept, "AWSPREVIOUS")
			case replacesCurrent && stage == "AWSPREVIOUS", slices.Contains(added.stages, stage):
			default:
				kept = append(kept, stage)
			}
		}
		versions[i].stages = kept
	}
	added.id = fmt.Sprintf("00000000-0000-4000-8000-%012d", len(versions)+1)
	a.secrets[key] = append(versions, added)
	return added.id
}

func (a *API) findSecret(region, id string) (regional, *apiError) {
	key := locate(region, id)
	switch {
	case a.denied[key.name]:
		return key, accessDenied(key.name)
	case key.region != region || len(a.secrets[key]) == 0:
		return key, refuse("ResourceNotFoundException", "Secrets Manager can't find the specified secret.")
	}
	return key, nil
}

func (a *API) getSecretValue(region string, in input) (document, *apiError) {
	key, err := a.findSecret(region, in.SecretID)
	if err != nil {
		return nil, err
	}
	if a.secrets[key][0].deleted {
		return nil, refuse("InvalidRequestException", "You can't perform this operation on the secret because it was marked for deletion.")
	}
	if in.VersionID == "" && in.VersionStage == "" {
		in.VersionStage = "AWSCURRENT"
	}
	for _, version := range a.secrets[key] {
		if in.VersionID != "" && in.VersionID != version.id || in.VersionStage != "" && !slices.Contains(version.stages, in.VersionStage) {
			continue
		}
		out := document{"ARN": SecretARN(region, key.name), "Name": key.name, "VersionId": version.id, "VersionStages": version.stages}
		if version.binary {
			out["SecretBinary"] = version.value
		} else {
			out["SecretString"] = string(version.value)
		}
		return out, nil
	}
	return nil, refuse("ResourceNotFoundException", "Secrets Manager can't find the specified secret value.")
}

func (a *API) deleteSecret(region string, in input) (document, *apiError) {
	key, err := a.findSecret(region, in.SecretID)
	if err != nil {
		return nil, err
	}
	if in.ForceDeleteWithoutRecovery {
		delete(a.secrets, key)
	} else {
		a.secrets[key][0].deleted = true
	}
	return document{"ARN": SecretARN(region, key.name), "Name": key.name}, nil
}
