package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"strings"
	"time"
)

type answer struct {
	ID             int       `json:"id"`
	Token          string    `json:"token"`
	TokenExpiresAt time.Time `json:"token_expires_at"`
	DurationMS     int       `json:"duration_ms"`
}

// call reports whether GitLab created something. A failure is only logged:
// the real runner stays up with a dead token, too.
func (r runner) call(method, route string, fields map[string]string) (out answer, created bool) {
	body, _ := json.Marshal(fields)
	request, err := http.NewRequest(method, strings.TrimSuffix(r.URL, "/")+"/api/v4"+route, bytes.NewReader(body))
	if err != nil {
		log.Print(err)
		return out, false
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := (&http.Client{Timeout: 30 * time.Second}).Do(request)
	if err != nil {
		log.Print(err)
		return out, false
	}
	defer response.Body.Close()
	if response.StatusCode >= 400 {
		log.Printf("%s %s: %s", method, route, response.Status)
	}
	created = response.StatusCode == http.StatusCreated && json.NewDecoder(response.Body).Decode(&out) == nil
	return out, created
}

func (m *manager) rotate(index int) {
	r := m.config.Runners[index]
	reset, ok := r.call(http.MethodPost, "/runners/reset_authentication_token", map[string]string{"token": r.Token})
	if !ok {
		return
	}
	if err := m.config.saveToken(index, reset.Token, reset.TokenExpiresAt); err != nil {
		log.Fatal(err)
	}
	log.Print("token rotated")
}

func (m *manager) takeJob(ctx context.Context, r runner) {
	job, ok := r.call(http.MethodPost, "/jobs/request", map[string]string{"token": r.Token, "system_id": m.systemID})
	if !ok {
		return
	}
	log.Printf("job %d started", job.ID)
	m.running.Add(1)
	m.jobs.Go(func() {
		defer m.running.Add(-1)
		state := "success"
		select {
		case <-time.After(time.Duration(job.DurationMS) * time.Millisecond):
		case <-ctx.Done():
			state = "failed"
		}
		r.call(http.MethodPut, fmt.Sprint("/jobs/", job.ID), map[string]string{"token": job.Token, "state": state})
		log.Printf("job %d ended: %s", job.ID, state)
	})
}
