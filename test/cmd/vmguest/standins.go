package main

import (
	"context"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"bootagent/test/standin/aws"
	"bootagent/test/standin/gitlab"
)

// jobLength leaves a slow VM time to begin its shutdown while the job runs.
const jobLength = 25 * time.Second

// serveStandins is the VM's network: its unit is ordered before network.target, so at a shutdown the
// outside world goes away when a real network would.
func serveStandins(events *log.Logger) {
	stopped, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	api := aws.NewAPI()
	api.SetParameter("/ci/access-token", gitlab.AccessToken)
	api.SetParameter("/app/key", "the-key-from-ssm")
	for port, handler := range map[int]http.Handler{8081: metadata(), 8082: api, 8083: forge(events), 8084: files(events)} {
		listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
		if err != nil {
			log.Fatal(err)
		}
		go func() { log.Fatal(http.Serve(listener, handler)) }()
	}
	_, _ = daemon.SdNotify(false, daemon.SdNotifyReady)
	<-stopped.Done()
	events.Print("network down")
}

// metadata takes the instance's id from DMI, where EC2 has it too, and the user data from cloud-init's copy.
func metadata() http.Handler {
	imds := aws.NewIMDS()
	id, _ := os.ReadFile("/sys/class/dmi/id/board_asset_tag")
	imds.SetIdentity(strings.TrimSpace(string(id)), aws.Region)
	if userData, err := os.ReadFile("/var/lib/cloud/instance/user-data.txt"); err == nil {
		imds.SetUserData(userData)
	}
	return imds
}

// forge is GitLab. With the end of a job and the removal of a runner, it reports what still works.
func forge(events *log.Logger) http.Handler {
	server, mux := gitlab.New(), http.NewServeMux()
	mux.Handle("/", server)
	mux.HandleFunc("GET /start-job", func(_ http.ResponseWriter, r *http.Request) {
		for job := server.AddJob(jobLength); server.Job(job).State == gitlab.Pending && r.Context().Err() == nil; {
			time.Sleep(50 * time.Millisecond)
		}
	})
	mux.HandleFunc("PUT /api/v4/jobs/1", func(w http.ResponseWriter, r *http.Request) {
		found := surroundings()
		server.ServeHTTP(w, r)
		events.Printf("job %s: %s", server.Job(1).State, found)
	})
	mux.HandleFunc("DELETE /api/v4/runners", func(w http.ResponseWriter, r *http.Request) {
		found := surroundings()
		server.ServeHTTP(w, r)
		events.Printf("%d runners left: %s", len(server.Runners()), found)
	})
	return mux
}

func surroundings() string {
	system, _ := exec.Command("systemctl", "is-system-running").Output()
	docker := &http.Client{Timeout: 10 * time.Second, Transport: &http.Transport{
		DialContext: func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", "/run/docker.sock") },
	}}
	state := "down"
	if response, err := docker.Get("http://docker/_ping"); err == nil {
		_ = response.Body.Close()
		state = "up"
	}
	return fmt.Sprintf("system %s, Docker %s", strings.TrimSpace(string(system)), state)
}

// files serves downloads, and under /v2 a registry.
func files(events *log.Logger) http.Handler {
	server := http.FileServer(http.Dir("/srv/origin"))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		events.Print("fetch ", r.URL.Path)
		if strings.Contains(r.URL.Path, "/manifests/") {
			w.Header().Set("Content-Type", "application/vnd.docker.distribution.manifest.v2+json")
		}
		server.ServeHTTP(w, r)
	})
}
