package gcp

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
)

func (s *SecretManager) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := authenticate(r); err != nil {
		answer(w, nil, err)
		return
	}
	body, _ := io.ReadAll(r.Body)
	out, err := s.call(strings.TrimPrefix(r.URL.Path, "/v1/"), body)
	answer(w, out, err)
}

// call serves SECRET[/versions/VERSION][:OPERATION].
func (s *SecretManager) call(path string, body []byte) (document, *apiError) {
	path, operation, _ := strings.Cut(path, ":")
	name, version, _ := strings.Cut(resourceName(path), "/versions/")
	s.mu.Lock()
	defer s.mu.Unlock()
	s.calls[operation]++
	versions, exists := s.secrets[name]
	switch {
	case s.denied[name]:
		return nil, permissionDenied(name)
	case operation == "addVersion" && exists:
		return s.addVersion(name, body)
	case len(versions) == 0:
		return nil, notFound("Secret [" + name + "] not found or has no versions.")
	}

	number, _ := strconv.Atoi(version)
	if version == "latest" && operation == "access" {
		number = len(versions)
	}
	name = fmt.Sprintf("%s/versions/%d", name, number)
	switch {
	case number < 1 || number > len(versions):
		return nil, notFound("Secret Version [" + name + "] not found.")
	case versions[number-1].destroyed:
		return nil, &apiError{http.StatusBadRequest, "FAILED_PRECONDITION", "Secret Version [" + name + "] is in DESTROYED state."}
	case operation == "access":
		found := versions[number-1]
		return document{"name": name, "payload": document{"data": found.data, "dataCrc32c": fmt.Sprint(found.crc32c)}}, nil
	case operation == "destroy":
		versions[number-1] = secretVersion{destroyed: true}
		return document{"name": name, "state": "DESTROYED"}, nil
	}
	return nil, &apiError{http.StatusNotImplemented, "UNIMPLEMENTED", "the stand-in has no operation " + strconv.Quote(operation)}
}

func (s *SecretManager) addVersion(name string, body []byte) (document, *apiError) {
	var in struct {
		Payload struct {
			Data       []byte
			DataCrc32c json.Number
		}
	}
	err := json.Unmarshal(body, &in)
	data, claimed := in.Payload.Data, in.Payload.DataCrc32c.String()
	if err != nil || len(data) == 0 || len(data) > 64<<10 || claimed != "" && claimed != fmt.Sprint(checksum(data)) {
		return nil, &apiError{http.StatusBadRequest, "INVALID_ARGUMENT", "the payload must hold 1 to 65536 bytes and fit its checksum"}
	}
	s.secrets[name] = append(s.secrets[name], secretVersion{data: data, crc32c: checksum(data)})
	return document{"name": fmt.Sprintf("%s/versions/%d", name, len(s.secrets[name])), "state": "ENABLED"}, nil
}
