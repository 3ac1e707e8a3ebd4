package github

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
)

func (s *Server) routeAPI() {
	s.handle("POST /api/v3/app/installations/{id}/access_tokens", s.asApp(s.accessToken))
	for scope, permission := range map[string]string{
		"repos/{owner}/{name}": "administration", "orgs/{name}": "organization_self_hosted_runners", "enterprises/{name}": "",
	} {
		s.handle("GET /api/v3/"+scope+"/installation", s.asApp(func(*http.Request) (int, any) {
			return http.StatusOK, object{"id": json.Number(installationID)}
		}))
		route := func(method, path string, serve func(*http.Request, string) (int, any)) {
			s.handle(method+" /api/v3/"+scope+"/actions"+path, func(r *http.Request) (int, any) {
				if code, message := s.refusal(r, permission); code != 0 {
					return code, message
				}
				return serve(r, strings.NewReplacer("{owner}", r.PathValue("owner"), "{name}", r.PathValue("name")).Replace(scope))
			})
		}
		route("GET", "/runners", s.list)
		route("GET", "/runners/{id}", s.getOrDelete)
		route("DELETE", "/runners/{id}", s.getOrDelete)
		route("POST", "/runners/generate-jitconfig", s.generate)
		route("POST", "/runners/registration-token", func(_ *http.Request, scope string) (int, any) {
			return http.StatusCreated, object{"token": s.registrationToken(scope)}
		})
		route("GET", "/runner-groups", func(*http.Request, string) (int, any) {
			return http.StatusOK, object{"runner_groups": []object{{"id": 1, "name": "Default"}, {"id": GroupID, "name": Group}}}
		})
	}
}

func (r *Runner) listed() object {
	status := "offline"
	if r.Online {
		status = "online"
	}
	return object{"id": r.ID, "name": r.Name, "status": status, "busy": r.Busy}
}

func (s *Server) list(r *http.Request, scope string) (int, any) {
	found, name := []object{}, r.FormValue("name")
	for _, runner := range s.runners {
		if runner.Scope == scope && (name == "" || name == runner.Name) {
			found = append(found, runner.listed())
		}
	}
	return http.StatusOK, object{"total_count": len(found), "runners": found}
}

func (s *Server) getOrDelete(r *http.Request, scope string) (int, any) {
	runner := s.find(func(runner *Runner) bool { return runner.Scope == scope && fmt.Sprint(runner.ID) == r.PathValue("id") })
	switch {
	case runner == nil:
		return http.StatusNotFound, "Not Found"
	case r.Method == http.MethodGet:
		return http.StatusOK, runner.listed()
	case runner.Busy:
		s.refusedDeletes++
		return http.StatusUnprocessableEntity, "Bad request - the runner has a job"
	}
	s.remove(runner.ID)
	return http.StatusNoContent, nil
}

func (s *Server) generate(r *http.Request, scope string) (int, any) {
	var asked struct {
		Name    string
		Labels  []string
		GroupID int    `json:"runner_group_id"`
		Work    string `json:"work_folder"`
	}
	if json.NewDecoder(r.Body).Decode(&asked) != nil || asked.Name == "" || len(asked.Labels) == 0 || asked.GroupID == 0 {
		return http.StatusUnprocessableEntity, "Invalid request"
	} else if s.named(scope, asked.Name) != nil {
		return http.StatusConflict, "Already exists"
	}
	runner := s.add(Runner{Scope: scope, Name: asked.Name, Labels: asked.Labels, GroupID: asked.GroupID, Work: asked.Work, Ephemeral: true})
	return http.StatusCreated, object{"runner": runner.listed(), "encoded_jit_config": runner.jitConfig("http://" + r.Host)}
}

// JITConfig makes a just-in-time runner, as a controller would. The server is reached at url.
func (s *Server) JITConfig(url, scope, name string) string {
	defer s.lock()()
	return s.add(Runner{Scope: scope, Name: name, GroupID: 1, Ephemeral: true}).jitConfig(url)
}

func (r *Runner) jitConfig(url string) string {
	settings, _ := json.Marshal(object{"AgentId": fmt.Sprint(r.ID), "AgentName": r.Name, "Ephemeral": "True", "ServerUrl": url})
	files, _ := json.Marshal(map[string][]byte{".runner": settings, ".credentials": []byte("{}"), ".credentials_rsaparams": []byte(r.key)})
	return base64.StdEncoding.EncodeToString(files)
}

// RegistrationToken makes a token for config.sh, as a controller would.
func (s *Server) RegistrationToken(scope string) string {
	defer s.lock()()
	return s.registrationToken(scope)
}

func (s *Server) registrationToken(scope string) string {
	token := "AREG" + rand.Text()
	s.registrations[token] = scope
	return token
}
