/* Choosing interfaces and adapters, on a made-up /sys. */
#include "lib/ucx/interface.h"
#include "shell.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>

TestSuite(devices, .fini = remove_folder);

#define NEAR_0_AND_1 "0000:1B:00.0" /* in capitals, as CUDA gives it */
#define NEAR_2 "0000:9b:00.0"
#define ON_NODE_1 "0000:cb:00.0"

/* Two sockets. Adapters 0 to 2 are InfiniBand, 3 is RoCE under a bond, and 4 is down. */
static iris_ports made_up_ports(void)
{
    static char root[4096];
    iris_ports ports;
    EXPECT_RUN(
        0, "",
        "set -e; mkdir -p sys/bus/pci/devices sys/class/net/ib2\n"
        "device() { mkdir -p sys/devices/$1; echo $2 >sys/devices/$1/numa_node; }\n"
        "gpu() { device $1 $2; ln -s $PWD/sys/devices/$1 sys/bus/pci/devices; }\n"
        "adapter() { device $2 $3; a=sys/class/infiniband/$1; p=$a/ports/1\n"
        "  mkdir -p $p/gids $p/gid_attrs/ndevs sys/devices/$2/infiniband/$1\n"
        "  ln -s $PWD/sys/devices/$2 $a/device; echo $4 >$p/link_layer; echo 4: $5 >$p/state\n"
        "  echo '400 Gb/sec (4X NDR)' >$p/rate; echo fe80:0000:0000:0007:1:2:3:4 >$p/gids/0; }\n"
        "gpu pci0/root/switch/a/0000:1b:00.0 0; gpu pci8/root/switch/a/0000:9b:00.0 1\n"
        "gpu pciC/root/0000:cb:00.0 1\n"
        "adapter mlx5_0 pci0/root/switch/b/nic 0 InfiniBand ACTIVE\n"
        "adapter mlx5_1 pci0/root/switch/c/nic 0 InfiniBand ACTIVE\n"
        "adapter mlx5_2 pci8/root/switch/b/nic 1 InfiniBand ACTIVE\n"
        "adapter mlx5_3 pci8/root/switch/a/nic 1 Ethernet ACTIVE\n"
        "adapter mlx5_4 pci8/root/switch/a/other 1 InfiniBand DOWN\n"
        "echo bond0 >sys/class/infiniband/mlx5_3/ports/1/gid_attrs/ndevs/0\n"
        "echo bond0.7 >sys/class/infiniband/mlx5_3/ports/1/gid_attrs/ndevs/4\n"
        "ln -s $PWD/sys/devices/pci8/root/switch/b/nic sys/class/net/ib2/device\n"
        "echo 0 >sys/class/net/ib2/dev_port");
    snprintf(root, sizeof root, "%s", shell("printf %%s $PWD").output);
    iris_ports_list(root, &ports);
    cr_assert_eq(ports.count, 4);
    unsetenv("UCX_NET_DEVICES");
    return ports;
}

static void expect_devices(const iris_ports *ports, const char *interface, const char *wanted)
{
    iris_network network = {0};
    snprintf(network.interfaces, sizeof network.interfaces, "%s", interface);
    iris_network_add_devices(&network, ports);
    cr_assert_str_eq(network.devices, wanted);
    cr_assert_eq(network.fabric != 0, !*wanted || strstr(wanted, "mlx5"), "for %s", wanted);
}

Test(devices, an_interface_brings_its_adapter)
{
    const iris_ports ports = made_up_ports();
    expect_devices(&ports, "bond0", "bond0,mlx5_3:1");
    expect_devices(&ports, "bond0.7", "bond0.7,mlx5_3:1");
    expect_devices(&ports, "ib2", "ib2,mlx5_2:1");
    expect_devices(&ports, "eth0", "eth0");
    expect_devices(&ports, "", "");
    setenv("UCX_NET_DEVICES", "ib2,bond0", 1);
    expect_devices(&ports, "eth0", "ib2,bond0,mlx5_2:1,mlx5_3:1");
    setenv("UCX_NET_DEVICES", "mlx5_1:1", 1);
    expect_devices(&ports, "bond0", "mlx5_1:1");
    setenv("UCX_NET_DEVICES", "eth0", 1);
    expect_devices(&ports, "bond0", "eth0");
}

static iris_ip ip(const char *text)
{
    struct sockaddr_in address = {AF_INET};
    cr_assert(inet_pton(AF_INET, text, &address.sin_addr) == 1);
    return iris_ip_of((struct sockaddr *)&address);
}

static iris_own_ip own_ip(const char *text, const char *interface)
{
    iris_own_ip own = {ip(text)};
    memset(own.mask.bytes, 0xff, sizeof own.mask - 1);
    snprintf(own.interface, sizeof own.interface, "%s", interface);
    return own;
}

static iris_network chosen(iris_ports ports, const char *pci, uint64_t peers_fabric)
{
    iris_own_ip each[] = {own_ip("127.0.0.1", "lo"), own_ip("192.0.2.1", "docker0"),
                          own_ip("198.51.100.1", "storage"), own_ip("203.0.113.1", "bond0")};
    const iris_own_ips own = {each, 4};
    iris_host_facts ranks[2] = {{0}, {peers_fabric, 2, {ip("192.0.2.1"), ip("203.0.113.2")}}};
    iris_network network;
    iris_network_describe(&own, &ports, pci, &ranks[0]);
    iris_network_choose(&own, &ports, ranks, 2, &network);
    return network;
}

Test(devices, a_rank_takes_the_nearest_adapters_and_only_interfaces_with_peers)
{
    const uint64_t subnet = 0xfe80000000000007;
    const iris_ports ports = made_up_ports();
    cr_assert_str_eq(chosen(ports, NEAR_0_AND_1, subnet).devices, "bond0,mlx5_0:1,mlx5_1:1");
    cr_assert_str_eq(chosen(ports, NEAR_2, subnet).devices, "bond0,mlx5_2:1");
    cr_assert_str_eq(chosen(ports, ON_NODE_1, subnet).devices, "bond0,mlx5_2:1");
    cr_assert_str_eq(chosen(ports, "", subnet).devices, "bond0,mlx5_0:1,mlx5_1:1,mlx5_2:1");
    cr_assert_str_eq(chosen((iris_ports){""}, NEAR_2, subnet).devices, "bond0");

    cr_assert(chosen(ports, NEAR_2, subnet).is_rdma_only);
    cr_assert(!chosen(ports, NEAR_2, subnet + 1).is_rdma_only);
    cr_assert(!chosen(ports, NEAR_2, 0).is_rdma_only);
    cr_assert(!chosen((iris_ports){""}, NEAR_2, 0).is_rdma_only);

    setenv("UCX_NET_DEVICES", "bond0", 1);
    const iris_network named = chosen(ports, NEAR_0_AND_1, IRIS_FABRIC_ROCE);
    cr_assert(strcmp(named.devices, "bond0,mlx5_3:1") == 0 && named.is_rdma_only);
}
