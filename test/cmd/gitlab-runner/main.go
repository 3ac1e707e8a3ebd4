// Gitlab-runner stands in for GitLab's runner, with its signals, its reloading
// and its token rotation. A job only waits for as long as the GitLab stand-in says.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const pollInterval = 200 * time.Millisecond

func main() {
	log.SetFlags(0)
	switch {
	case len(os.Args) == 2 && os.Args[1] == "--version":
		fmt.Println("Version:      18.4.0 (stand-in)")
		return
	case len(os.Args) < 2 || os.Args[1] != "run":
		log.Fatal("usage: gitlab-runner run [--config FILE] [--working-directory DIR], or gitlab-runner --version")
	}
	flags := flag.NewFlagSet("run", flag.ExitOnError)
	path := flags.String("config", "/etc/gitlab-runner/config.toml", "the config file")
	directory := flags.String("working-directory", ".", "the directory to work in")
	flags.String("service", "", "ignored")
	flags.String("user", "", "ignored")
	_ = flags.Parse(os.Args[2:])

	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGINT)
	if err := os.Chdir(*directory); err != nil {
		log.Fatal(err)
	}
	m := manager{config: config{path: *path}}
	if err := m.config.load(); err != nil {
		log.Fatal(err)
	}
	var err error
	if m.systemID, err = systemID(*path); err != nil {
		log.Fatal(err)
	}
	m.run(signals)
}

type manager struct {
	config   config
	systemID string
	jobs     sync.WaitGroup
	running  atomic.Int64
}

func (m *manager) run(signals <-chan os.Signal) {
	ctx, abort := context.WithCancel(context.Background())
	defer abort()
	draining := false
	for !draining || m.running.Load() > 0 {
		select {
		case received := <-signals:
			switch received {
			case syscall.SIGHUP:
				m.reload()
			case syscall.SIGQUIT:
				log.Print("draining")
				draining = true
			default:
				log.Print("aborting jobs")
				abort()
				m.jobs.Wait()
				return
			}
		case <-time.After(pollInterval):
			if !draining {
				m.poll(ctx)
			}
		}
	}
}

func (m *manager) reload() {
	if err := m.config.load(); err != nil {
		log.Print(err)
	}
}

func (m *manager) poll(ctx context.Context) {
	if m.config.isNewerOnDisk() {
		m.reload()
	}
	for i := range m.config.Runners {
		if m.config.Runners[i].rotationIsDue() {
			m.rotate(i)
		}
		if m.running.Load() < m.config.Concurrent {
			m.takeJob(ctx, m.config.Runners[i])
		}
	}
}
