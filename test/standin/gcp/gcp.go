// Package gcp stands in for the GCE metadata server, Secret Manager (over REST)
// and Cloud Storage. The last two accept only the metadata server's token.
package gcp

import (
	"encoding/json"
	"net/http"
)

// The identity that the stand-ins give the instance.
const (
	Project       = "test-project"
	ProjectNumber = "123456789012"
	Zone          = "us-central1-a"
	InstanceID    = "1234567890123456789"
	InstanceName  = "test-vm"
	AccessToken   = "standin-gcp-access-token"
)

type document = map[string]any

type apiError struct {
	code            int
	status, message string
}

func authenticate(r *http.Request) *apiError {
	if r.Header.Get("Authorization") != "Bearer "+AccessToken {
		return &apiError{http.StatusUnauthorized, "UNAUTHENTICATED", "the request has no valid access token"}
	}
	return nil
}

func permissionDenied(resource string) *apiError {
	return &apiError{http.StatusForbidden, "PERMISSION_DENIED", "Permission denied on " + resource + " (or it may not exist)."}
}

func notFound(message string) *apiError {
	return &apiError{http.StatusNotFound, "NOT_FOUND", message}
}

func answer(w http.ResponseWriter, out document, err *apiError) {
	w.Header().Set("Content-Type", "application/json")
	if err != nil {
		w.WriteHeader(err.code)
		out = document{"error": document{"code": err.code, "status": err.status, "message": err.message}}
	}
	_ = json.NewEncoder(w).Encode(out)
}
