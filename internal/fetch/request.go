package fetch

import (
	"net/url"

	"bootagent/internal/fetch/digest"
	"bootagent/internal/fetch/signature"
	"bootagent/internal/secrets"
)

// Request says where a file is and how to know it. With no Digest and no Checksums, a file from a
// store is checked against the store's checksum, and any other needs Unverified.
type Request struct {
	// URLs are mirrors of one file, tried in order.
	URLs []*url.URL
	// Headers go only to the origin of the first http or https URL.
	Headers map[string]secrets.Value

	Digest     digest.Digest
	Checksums  *Checksums
	Unverified bool
	// AllowHTML lets an unverified file be a web page.
	AllowHTML bool
}

// Checksums is a published file that holds the digest.
type Checksums struct {
	URLs []*url.URL
	// Entry is the file's name in the list. Empty means the end of its URL.
	Entry string
	// Key, if set, must have signed the list.
	Key *signature.Key
	// SignatureURLs hold a detached signature. With none, the list must be clearsigned.
	SignatureURLs []*url.URL
}
