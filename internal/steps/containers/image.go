package containers

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/distribution/reference"

	"bootagent/internal/bootstrap"
	"bootagent/internal/host/docker"
	"bootagent/internal/lazyregexp"
)

// ImageSpec holds the keys that the pull takes from a container's entry.
type ImageSpec struct {
	Image        imageName     `key:"image,required" doc:"The image, by tag or pinned as NAME@sha256:DIGEST."`
	Platform     platform      `key:"platform" doc:"The platform to pull, such as linux/amd64. The default is the machine's."`
	PullPolicy   string        `key:"pull_policy" enum:"missing,if_not_present,always,never" default:"missing" doc:"When to pull. always asks the registry at each boot and apply, and uses the local image if the registry is down."`
	RegistryAuth *RegistryAuth `key:"registry_auth" doc:"How to log in. The default is root's Docker config.json, and then the VM's identity for Artifact Registry and ECR."`
}

type imageName string

func (n imageName) Validate() error {
	_, err := reference.ParseNormalizedNamed(string(n))
	return must(err == nil, "must be [REGISTRY/]NAME[:TAG][@sha256:DIGEST], with the name in lower case and no https://")
}

func (n imageName) isPinned() bool { return strings.Contains(string(n), "@") }

// tag returns the name as Docker lists it, or "" for one that is pinned.
func (n imageName) tag() string {
	named, err := reference.ParseNormalizedNamed(string(n))
	if err != nil || n.isPinned() {
		return ""
	}
	return reference.FamiliarString(reference.TagNameOnly(named))
}

type platform string

var platformSyntax = lazyregexp.New(`^(?:linux/(\w+)(?:/\w+)?)?$`)

func (p platform) Validate() error {
	return must(platformSyntax().MatchString(string(p)), "must be linux/ARCH, such as linux/amd64 or linux/arm64")
}

func (p platform) fits(image *docker.Image) bool {
	arch := platformSyntax().FindStringSubmatch(string(p))[1]
	return arch == "" || strings.NewReplacer("x86_64", "amd64", "aarch64", "arm64").Replace(arch) == image.Architecture
}

var errNoImage = errors.New("is not on this machine")

type imageStep struct {
	ImageSpec
	Machine
	// These last across the attempts to refresh a local image.
	failures int
	firstTry time.Time
}

// Baking leaves out an image that is never pulled: something that is not baked must load it.
func (s *imageStep) Baking() bootstrap.Baking {
	if s.PullPolicy == "never" {
		return bootstrap.NotBaked
	}
	return bootstrap.Baked
}

func (s *imageStep) Links(links *bootstrap.Links) {
	links.Needs(bootstrap.Docker)
	links.UsesNetwork()
	s.RegistryAuth.links(links)
}

func (s *imageStep) Converge(ctx context.Context, task *bootstrap.Task) error {
	var local *docker.Image
	err := s.awaitEngine(ctx, task)
	if err == nil {
		local, err = s.cached(ctx)
	}
	switch {
	case task.DryRun && errors.Is(err, docker.ErrUnreachable):
		return task.Change(fmt.Sprintf("pull %s if it is missing; Docker does not answer now", s.Image), nil)
	case err != nil:
		return err
	case local == nil:
		return s.fetch(ctx, task)
	case s.PullPolicy == "always" && !s.Image.isPinned() && !task.DryRun:
		return s.refresh(ctx, task, local)
	}
	return nil
}

func (s *imageStep) cached(ctx context.Context) (*docker.Image, error) {
	image, err := s.Docker.Image(ctx, string(s.Image))
	if image == nil || !s.Platform.fits(image) {
		return nil, err
	}
	return image, nil
}

func (s *imageStep) fetch(ctx context.Context, task *bootstrap.Task) error {
	if s.PullPolicy == "never" {
		return fmt.Errorf("%s %w, and pull_policy is never; load it, or change the policy", s.Image, errNoImage)
	}
	return task.Change("pull "+string(s.Image), func() error {
		_, err := s.pull(ctx, task)
		return err
	})
}

// localImage returns the image that the entry's pull left, and pulls again if it was removed since.
func (s *step) localImage(ctx context.Context, task *bootstrap.Task) (*docker.Image, error) {
	images := &imageStep{ImageSpec: s.ImageSpec, Machine: s.Machine}
	image, err := images.cached(ctx)
	if err == nil && image == nil && !task.DryRun {
		if err = images.fetch(ctx, task); err == nil {
			image, err = images.cached(ctx)
		}
	}
	if err == nil && image == nil {
		err = fmt.Errorf("%s %w", s.Image, errNoImage)
	}
	return image, err
}
