// Loopback, as getifaddrs, getaddrinfo and the interface ioctls show it.
// test: link dynamic musl
#include "check.h"
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <sys/ioctl.h>

static const char *text(const struct sockaddr *address) {
    return inet_ntoa(((const struct sockaddr_in *)address)->sin_addr);
}

int main(void) {
    struct ifaddrs *all, *found;
    CHECK_OK(getifaddrs(&all));
    for (found = all; found && !(found->ifa_addr && found->ifa_addr->sa_family == AF_INET); found = found->ifa_next) {}
    CHECK(found && found->ifa_flags & IFF_LOOPBACK && found->ifa_flags & IFF_UP);
    CHECK_STR(found->ifa_name, "lo");
    CHECK_STR(text(found->ifa_addr), "127.0.0.1");
    CHECK_STR(text(found->ifa_netmask), "255.0.0.0");

    char name[IF_NAMESIZE];
    CHECK_EQ(if_nametoindex("lo"), 1);
    CHECK_STR(if_indextoname(1, name), "lo");
    CHECK_STR(if_nameindex()->if_name, "lo");

    int fd = CHECK_OK(socket(AF_INET, SOCK_DGRAM, 0));
    struct ifreq entries[16], request = {.ifr_name = "lo"}, unknown = {.ifr_name = "no-such"};
    struct ifconf list = {.ifc_len = sizeof entries, .ifc_req = entries};
    CHECK_OK(ioctl(fd, SIOCGIFCONF, &list));
    CHECK(list.ifc_len > 0 && list.ifc_len % sizeof *entries == 0);
    CHECK_STR(text(&entries[0].ifr_addr), "127.0.0.1");
    CHECK_OK(ioctl(fd, SIOCGIFNETMASK, &request));
    CHECK_STR(text(&request.ifr_addr), "255.0.0.0");
    CHECK_ERRNO(ioctl(fd, SIOCGIFFLAGS, &unknown), ENODEV);
    CHECK_ERRNO(ioctl(fd, SIOCGIFFLAGS, NULL), EFAULT);

    struct addrinfo *results, hints = {.ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
    CHECK_EQ(getaddrinfo("localhost", "80", &hints, &results), 0);
    CHECK_STR(text(results->ai_addr), "127.0.0.1");

    struct sockaddr_in wrong = {.sin_family = AF_UNIX};
    CHECK_ERRNO(connect(fd, (void *)&wrong, sizeof wrong), EAFNOSUPPORT);
    CHECK_ERRNO(bind(fd, (void *)&wrong, 3), EINVAL);
    CHECK_ERRNO(socket(AF_INET, SOCK_STREAM, IPPROTO_UDP), EPROTONOSUPPORT);
    CHECK_ERRNO(socketpair(AF_INET, SOCK_STREAM, 0, (int[2]){0}), EOPNOTSUPP);
}
