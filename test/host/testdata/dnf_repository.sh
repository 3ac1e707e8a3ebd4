# Builds a signed dnf repository in /srv/repo, and loose package files in /srv/repo/files.
export HOME=/root
cd /srv/repo
mkdir -p pool files /srv/build

# package DIRECTORY NAME VERSION [HEADER_LINE]
package() {
	cat >/srv/build/spec <<SPEC
Name: $2
Version: $3
Release: 1
Summary: test
License: MIT
BuildArch: noarch
${4:-}
%description
test
%install
mkdir -p %{buildroot}/etc
echo $3-1 >%{buildroot}/etc/$2.conf
%files
%config(noreplace) /etc/$2.conf
SPEC
	rpmbuild -bb --quiet -D '_topdir /srv/build' -D "_rpmdir $PWD/$1" -D "_rpmfilename $2-$3-1.rpm" \
		-D '__os_install_post %nil' -D '__arch_install_post %nil' /srv/build/spec
}
package pool alpha 1.0 'Requires: library'
package pool alpha 2.0 'Requires: library'
package pool library 1.0 'Provides: virtual'
package pool rival 1.0 'Conflicts: alpha'
package pool locked 1.0
package pool flaky 1.0
package files loose 1.0 'Requires: library'

rpmsign -D '_gpg_name publisher' -D '__gpg /usr/bin/gpg' --addsign pool/*.rpm
createrepo_c --quiet --excludes 'files/*' .
gpg --batch --local-user publisher --armor --detach-sign repodata/repomd.xml
