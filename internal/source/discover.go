package source

import (
	"bootagent/internal/cloud"
	"bootagent/internal/config"
	"bootagent/internal/lazyregexp"
)

// MetadataConfigs lists the places in this VM's metadata that may hold a config, the first choice first.
func (r *Reader) MetadataConfigs() []string {
	switch r.cloud.Provider {
	case cloud.AWS:
		if r.cloud.AWS.HasMetadata() {
			return []string{"user-data"}
		}
	case cloud.GCP:
		return []string{"gce:instance/attributes/bootagent-config", "user-data"}
	}
	return nil
}

var (
	foreignHeader = lazyregexp.New(`^\s*(#!|#cloud-|#include|#part-handler|## *template:)`)
	versionLine   = lazyregexp.New(`(?m)^(\{\s*)?"?version"? *: *["']?\d+["']?\s*($|[,#])`)
)

// LooksLikeConfig tells a config, even one with a syntax error, from user data for another program.
func LooksLikeConfig(content []byte) bool {
	if foreignHeader().Match(content) {
		return false
	}
	if root, _ := config.Parse("", content); root != nil {
		version := root.Get("version")
		return version != nil && versionLine().MatchString("version: "+version.Text)
	}
	return versionLine().Match(content)
}
